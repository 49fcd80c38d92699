#pragma once

#include "base/codec/json.h"
#include "sandboxd/client.h"

namespace sandboxd::cli {

// Every item of a method that gives them a page at a time, under `name`.
inline Json list_all(Client& client, const char* method, const char* name, const Json& after = {}) {
  Json items = Json::array();
  for (bool has_more = true; has_more;) {
    Json page = client.call(method, {{"after", items.empty() ? after : items.back()["id"]}});
    has_more = page["more"];
    std::ranges::move(page[name], std::back_inserter(items));
  }
  return items;
}

// Its entry of job.list, or else an empty object.
inline Json find_listed(Client& client, const std::string& id) {
  constexpr int kIdsWithOneStart = 16;  // that differ only in their last digit
  const Json page =
      client.call("job.list", {{"after", id.substr(0, id.size() - 1)}, {"limit", kIdsWithOneStart}});
  for (const Json& job : page["jobs"]) {
    if (job["id"] == id) return job;
  }
  return Json::object();
}

}  // namespace sandboxd::cli
