#include "contract/field.h"

#include <algorithm>
#include <cmath>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMaxName = 64;
constexpr std::size_t kMaxKeyShown = 1024;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  for (std::size_t at = 0; at < row.size(); ++at) row[at] = at;
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced =
          diagonal + (std::tolower(static_cast<unsigned char>(letter)) == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

std::string listed(const Names& names) {
  std::string list;
  for (const std::string_view name : names) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

std::string described(const Json& value) {
  if (value.is_number()) return number_text(value.get<double>());
  if (value.is_string()) return "a string";
  if (value.is_array()) return "a list";
  return value.is_object() ? "an object" : value.dump();
}

}  // namespace

std::string pointer_to(std::string_view parent, std::string_view key) {
  return std::string(parent) +
         (Json::json_pointer() / std::string(without_partial_end(key.substr(0, kMaxKeyShown)))).to_string();
}

std::string suggestion(std::string_view name, const Names& known) {
  if (known.empty()) return "there are none";
  name = name.substr(0, kMaxName);
  const auto distance = [&](std::string_view other) {
    const bool extends = name.size() >= 3 && (other.starts_with(name) || name.starts_with(other));
    return std::min(edit_distance(name, other), extends ? std::size_t{2} : SIZE_MAX);
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  if (distance(nearest) <= std::max<std::size_t>(2, name.size() / 3)) {
    return "did you mean " + in_quotes(nearest) + "?";
  }
  return "the choices are " + listed(known);
}

bool is_plain_name(std::string_view name) {
  const auto is_alphanumeric = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0;
  };
  return !name.empty() && name.size() <= kMaxName && is_alphanumeric(name.front()) &&
         std::ranges::all_of(name, [&](char letter) {
           return is_alphanumeric(letter) || std::string_view("._-").contains(letter);
         });
}

Field Field::child(const Json* value, std::string_view key) const {
  return {value, document_, pointer_to(pointer_, key), std::string(key)};
}

Field Field::operator[](std::string_view key) const {
  if (!*this || !value_->is_object()) return child(nullptr, key);
  const auto found = value_->find(key);
  return child(found == value_->end() ? nullptr : &*found, key);
}

Field::operator bool() const { return value_ != nullptr && !value_->is_null(); }

std::unexpected<Refusal> Field::wrong(const std::string& complaint, Cause cause) const {
  return refuse(cause, (pointer_.empty() ? std::string(document_) : printable(pointer_)) + " " + complaint,
                pointer_);
}

std::unexpected<Refusal> Field::must_be(const std::string& wanted) const {
  return wrong(value_ == nullptr ? "is missing; it must be " + wanted
                                 : "must be " + wanted + ", not " + described(*value_));
}

Checked<Moment> Field::moment() const {
  const auto parsed = parse_timestamp(TRY(text()));
  if (!parsed) return wrong(R"(must be an RFC 3339 time with its zone, such as "2030-01-31T12:00:00Z")");
  return *parsed;
}

Checked<std::string> Field::sha256() const {
  std::string digits = TRY(text());
  if (!is_sha256(digits)) return wrong("must be 64 lower-case hexadecimal digits");
  return digits;
}

Checked<std::string> Field::absolute_path() const {
  std::string path = TRY(text());
  if (!path.starts_with('/')) return wrong("must be an absolute path");
  return path;
}

Checked<> Field::has_only(const Names& known) const {
  if (!*this && !pointer_.empty()) return {};
  if (!*this || !value_->is_object()) return must_be("an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    if (std::ranges::count(known, key) > 0) continue;
    return child(&value, key)
        .wrong("is not a field of " + std::string(document_) + "; " + suggestion(key, known),
               Cause::unknown_field);
  }
  return {};
}

Checked<std::vector<Field>> Field::members(std::size_t max) const {
  std::vector<Field> members;
  if (!*this) return members;
  if (!value_->is_object()) return must_be("an object");
  if (value_->size() > max) {
    return wrong("has more than " + std::to_string(max) + " entries", Cause::field_too_large);
  }
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.push_back(child(&value, key));
  }
  return members;
}

Checked<std::vector<Field>> Field::items(std::size_t max) const {
  std::vector<Field> items;
  if (!*this) return items;
  if (!value_->is_array()) return must_be("a list");
  if (value_->size() > max) {
    return wrong("has more than " + std::to_string(max) + " items", Cause::field_too_large);
  }
  for (const Json& item : *value_) items.push_back(child(&item, std::to_string(items.size())));
  return items;
}

Checked<std::vector<std::string>> Field::texts(std::size_t max, std::size_t max_bytes) const {
  std::vector<std::string> texts;
  for (const Field& item : TRY(items(max))) texts.push_back(TRY(item.text(max_bytes)));
  return texts;
}

Checked<std::string> Field::text(std::size_t max_bytes) const {
  if (!*this || !value_->is_string()) return must_be("a string");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > max_bytes) {
    return wrong("is longer than " + std::to_string(max_bytes) + " bytes", Cause::field_too_large);
  }
  if (text.contains('\0')) return wrong("must not hold a NUL character");
  return text;
}

Checked<std::string> Field::one_of(const Names& choices, std::string_view fallback) const {
  if (!*this) return std::string(fallback);
  std::string choice = TRY(text());
  if (std::ranges::count(choices, choice) == 0) {
    return wrong("cannot be " + in_quotes(choice) + "; " + suggestion(choice, choices));
  }
  return choice;
}

Checked<std::string> Field::name_or_number() const {
  if (*this && json().is_number()) return std::to_string(TRY(whole(0, UINT32_MAX)));
  return text();
}

Checked<bool> Field::flag(bool fallback) const {
  if (!*this) return fallback;
  if (!value_->is_boolean()) return must_be("true or false");
  return value_->get<bool>();
}

Checked<double> Field::number(double min, double max, std::optional<double> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!*this || !value_->is_number()) return must_be("a number");
  const auto number = value_->get<double>();
  if (number < min) return must_be("at least " + number_text(min));
  if (number > max) return must_be("at most " + number_text(max));
  return number;
}

Checked<std::uint64_t> Field::whole(double min, double max, std::optional<double> fallback) const {
  const double value = TRY(number(min, max, fallback));
  if (value != std::floor(value)) return must_be("a whole number");
  return static_cast<std::uint64_t>(value);
}

Checked<std::string> Field::content() const {
  if (*this && value_->is_string()) return value_->get<std::string>();
  if (const Field path = (*this)["path"]) {
    return path.wrong(
        "works only in a job file, which sbx reads; the daemon opens no path, so send the content itself");
  }
  if (!*this || !value_->is_object()) return must_be(R"(a string or {"base64": "..."})");
  const Field encoded = (*this)["base64"];
  auto bytes = from_base64(TRY(encoded.text()));
  if (!bytes) return encoded.wrong("is not base64 (the standard alphabet, with padding)");
  return std::move(*bytes);
}

Checked<> Field::is_version_1() const {
  if (*this && *value_ != 1) {
    return wrong("is " + described(*value_) + ", but this version of sandboxd reads only version 1");
  }
  return {};
}

}  // namespace sandboxd
