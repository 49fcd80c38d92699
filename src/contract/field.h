#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/codec/json_fwd.h"
#include "base/codec/text.h"
#include "contract/refusal.h"

namespace sandboxd {

using Names = std::vector<std::string_view>;

// A place in a JSON document, which every refusal of its value names. A null counts as absent.
class Field {
 public:
  // `document` is what messages call the whole, such as "the job".
  Field(const Json& value, std::string_view document) : Field(&value, document, {}, {}) {}

  [[nodiscard]] Field operator[](std::string_view key) const;
  explicit operator bool() const;
  [[nodiscard]] const Json& json() const { return *value_; }
  [[nodiscard]] const std::string& key() const { return key_; }

  // An object, or absent, with no keys but `known`.
  Checked<> has_only(const Names& known) const;
  // Absent gives none.
  Checked<std::vector<Field>> members(std::size_t max = SIZE_MAX) const;
  Checked<std::vector<Field>> items(std::size_t max = SIZE_MAX) const;
  Checked<std::vector<std::string>> texts(std::size_t max = SIZE_MAX, std::size_t max_bytes = SIZE_MAX) const;

  // Without NUL bytes. A value is required unless there is a fallback.
  Checked<std::string> text(std::size_t max_bytes = SIZE_MAX) const;
  Checked<std::string> one_of(const Names& choices, std::string_view fallback) const;
  // A user or group: its name, or its number as text.
  Checked<std::string> name_or_number() const;
  Checked<bool> flag(bool fallback) const;
  Checked<double> number(double min, double max, std::optional<double> fallback = {}) const;
  Checked<std::uint64_t> whole(double min, double max, std::optional<double> fallback = {}) const;
  Checked<Moment> moment() const;
  Checked<std::string> sha256() const;
  Checked<std::string> absolute_path() const;
  // The contract's *content*.
  Checked<std::string> content() const;
  // The version of a stored format, which is 1 where the file does not say.
  Checked<> is_version_1() const;

  [[nodiscard]] std::unexpected<Refusal> wrong(const std::string& complaint,
                                               Cause cause = Cause::invalid_field) const;
  [[nodiscard]] std::unexpected<Refusal> must_be(const std::string& wanted) const;

 private:
  Field(const Json* value, std::string_view document, std::string pointer, std::string key)
      : value_(value), document_(document), pointer_(std::move(pointer)), key_(std::move(key)) {}
  [[nodiscard]] Field child(const Json* value, std::string_view key) const;

  const Json* value_;
  std::string_view document_;
  std::string pointer_, key_;
};

// `parent`/`key`, as a JSON pointer.
std::string pointer_to(std::string_view parent, std::string_view key);
// The end of a message about an unknown name: the nearest of `known`, or else all of them.
std::string suggestion(std::string_view name, const Names& known);
// Whether it can name a policy, an image or a dataset. Such a name is safe as one part of a path.
bool is_plain_name(std::string_view name);
inline constexpr const char* kPlainName =
    "a name of up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit";

}  // namespace sandboxd
