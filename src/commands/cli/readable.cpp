#include "commands/cli/readable.h"

#include <cmath>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {

std::string in_words(const Json& value) {
  if (value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty())) return "none";
  if (value.is_string()) return value;
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number()) return to_text(value);
  std::string text;
  for (const auto& [name, item] : value.items()) {
    const std::string words =
        item.is_structured() && item.size() > 1 ? "(" + in_words(item) + ")" : in_words(item);
    text += (text.empty() ? "" : ", ") + (value.is_object() ? name + " " : "") + words;
  }
  return text;
}

std::string in_mib(const Json& bytes) {
  return bytes.is_number() ? number_text(std::ceil(bytes.get<double>() * 10 / kMiB) / 10) : "-";
}

std::string to_the_second(const Json& time) {
  return time.get<std::string>().substr(0, sizeof "2000-01-01T00:00:00" - 1) + "Z";
}

std::string name_of_caller(const Json& caller) {
  const std::string user = in_words(caller[caller["user"].is_null() ? "uid" : "user"]);
  return caller.contains("name") ? user + ":" + in_words(caller["name"]) : user;
}

std::string labels_of(const Json& job) {
  std::string labels;
  for (const auto& [name, value] : job["labels"].items()) {
    labels += (labels.empty() ? "" : " ") + name + "=" + value.get<std::string>();
  }
  return labels;
}

std::string stream_of(const Json& holder, const std::string& name) {
  if (!holder.contains(name + "_base64")) return holder.value(name, "");
  return from_content({{"base64", holder[name + "_base64"]}}).value_or("");
}

std::string isolation_of(const Json& holder) {
  return holder.value("isolation", "namespaces") + (holder.value("emulated", false) ? " (emulated)" : "");
}

Result<> print_members(const Json& object) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, value] : object.items()) rows.push_back({name, in_words(value)});
  return print_table(rows);
}

}  // namespace sandboxd::cli
