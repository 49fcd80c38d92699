#include "supervisor/session/file_step.h"

#include <sys/stat.h>

#include "base/codec/crypto.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

using OrderedFile = wire::FileOrder::Kind;

Json entries_in(std::string_view listing) {
  Json entries = Json::array();
  while (auto frame = wire::take_frame(listing)) {
    const auto mode = static_cast<mode_t>(leading_number(wire::take_field(frame->payload)).value_or(0));
    const std::uint64_t size = leading_number(wire::take_field(frame->payload)).value_or(0);
    Json entry{
        {"name", wire::take_field(frame->payload)}, {"type", "other"}, {"size", S_ISREG(mode) ? size : 0}};
    if (S_ISDIR(mode)) entry["type"] = "directory";
    if (S_ISREG(mode)) entry.update({{"type", "file"}, {"executable", (mode & S_IXUSR) != 0}});
    if (S_ISLNK(mode)) entry.update({{"type", "symlink"}, {"target", frame->payload}});
    entries.push_back(std::move(entry));
  }
  return entries;
}

TextAndRaw answer_to(const wire::FileOrder& order, bool is_raw, std::string payload) {
  if (order.kind == OrderedFile::list) return {to_text({{"entries", entries_in(payload)}})};
  const std::uint64_t size = leading_number(payload).value_or(0);
  if (order.kind != OrderedFile::read) return {to_text({{"size", size}})};
  payload.erase(0, payload.find('\0') + 1);
  return piece_answer(std::move(payload), order.offset, size, is_raw);
}

}  // namespace

void FileStep::advance() {
  if (has_begun()) return;
  if (const auto caught_up = audited(context_.audit.catch_up()); !caught_up) {
    return give_up(caught_up.error());
  }
  if (const auto room = drafts_.check_room(details_); !room) return give_up(room.error());
  mark_begun();
  context_.cell().transfer(details_,
                           [this](Result<std::string> payload) { on_transferred(std::move(payload)); });
}

void FileStep::on_transferred(Result<std::string> payload) {
  const OrderedFile kind = details_.order.kind;
  if (!payload && payload.error().code == 0) return give_up({Cause::cell_lost, payload.error().message});
  if (!payload) {
    const char* verb = kind == OrderedFile::list ? "list" : "read";
    drafts_.on_failed(details_);
    record({{"errno", payload.error().code}});
    if (payload.error().code == ESRCH) {
      return call_->refuse(unknown_user(details_.user.empty() ? context_.plan.user() : details_.user));
    }
    return call_->refuse(
        file_refusal(details_.is_write() ? "write" : verb, details_.path, payload.error().code, "/path"));
  }

  drafts_.on_written(details_, call_);
  const std::size_t bytes =
      kind == OrderedFile::read ? payload->size() - (payload->find('\0') + 1) : details_.content.size();
  record(kind == OrderedFile::list ? Json::object()
                                   : Json{{"offset", details_.order.offset}, {"bytes", bytes}});
  if (const auto caught_up = audited(context_.audit.catch_up()); !caught_up) {
    return call_->refuse(caught_up.error());
  }
  const bool is_heavy = payload->size() > 32 * kKiB && !details_.is_raw;
  context_.loop.offload_if(
      is_heavy, call_->caller().worker_key(),
      [order = details_.order, is_raw = details_.is_raw, bytes = std::move(*payload)]() mutable {
        return answer_to(order, is_raw, std::move(bytes));
      },
      [call = call_, counted = context_.count_answer()](TextAndRaw answer) {
        call->answer_raw(std::move(answer.text), std::move(answer.raw));
      });
}

// A path may be the job's own word, so the trail has only its hash.
void FileStep::record(Json facts) {
  const char* type = details_.order.kind == OrderedFile::list ? "session.files" : "session.read";
  facts["path_sha256"] = sha256(details_.path);
  if (!details_.user.empty()) facts["user"] = details_.user;
  context_.audit.record(event(details_.is_write() ? "session.write" : type, std::move(facts)));
  mark_done();
}

void FileStep::on_session_end(Ending ending) {
  if (is_done()) return;
  call_->refuse(refusal_at(ending));
  mark_done();
}

void FileStep::give_up(Refusal refusal) {
  drafts_.on_failed(details_);
  call_->refuse(std::move(refusal));
  mark_done();
}

}  // namespace sandboxd
