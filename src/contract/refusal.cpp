#include "contract/refusal.h"

#include <cerrno>

#include "base/codec/json.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

std::string file_trouble(int error_number) {
  switch (error_number) {
    case EXDEV: return "a link leads out of /workspace; name its target instead";
    case ELOOP: return "a link leads nowhere, or in a circle";
    case ENXIO: return "it is not a regular file";
    case E2BIG: return "it has too many entries to list";
    case ESTALE: return "its draft is gone, or does not end at this offset; send it again from the start";
    case ENOSPC: return "the session's disk is full; open one with a higher limits.disk_mib";
    case ENOMEM:
      return "a session's files count as its memory, which is full; open one with a higher limits.memory_mib";
    default: return errno_text(error_number);
  }
}

}  // namespace

Refusal file_refusal(std::string_view operation, std::string path, int error_number, std::string field) {
  std::string message =
      "cannot " + std::string(operation) + " " + in_quotes(path) + ": " + file_trouble(error_number);
  return {Cause::file_error, std::move(message), std::move(field), error_number, std::move(path)};
}

Refusal unknown_user(const std::string& user) {
  return {Cause::no_such_user,
          "there is no user " + in_quotes(user) +
              " in the cell's /etc/passwd and /etc/group, with ids below 65536",
          "/user"};
}

std::unexpected<Refusal> refuse(Cause cause, std::string message, std::string field) {
  return std::unexpected(Refusal{cause, std::move(message), std::move(field)});
}

Json error_data(const Refusal& refusal) {
  Json data{{"reason", name_of(refusal.reason())}, {"cause", name_of(refusal.cause)}};
  if (!refusal.field.empty()) data["field"] = refusal.field;
  if (!refusal.job.empty()) data["job"] = refusal.job;
  if (refusal.cause == Cause::file_error) {
    data.update({{"errno", refusal.error_number}, {"path", refusal.path}});
  }
  return data;
}

}  // namespace sandboxd
