#include "supervisor/jobs/session_installs.h"

#include "base/sys/files.h"
#include "supervisor/call/call.h"

namespace sandboxd {

void SessionInstalls::take(const InstallRequest& request, Reservation waiting) {
  const std::uint64_t number = ++requests_;
  pending_[number] = {request.answer, std::move(waiting)};
  if (const Checked<> started = start(number, request.text); !started) {
    finish(number, std::unexpected(started.error()));
  }
}

Checked<> SessionInstalls::start(std::uint64_t number, std::string_view text) {
  constexpr std::size_t kMaxPending = 8;
  if (pending_.size() > kMaxPending) {
    return refuse(Cause::too_many_requests, "a session can wait for 8 installs at a time");
  }
  const Plan plan = TRY(resolve_install(TRY(PipRequest::parse(text)), session_.plan()));
  // The cache keeps its waiter even if the session ends.
  auto held = TRY(context_.admission.hold_bytes(session_.caller().id(), 64 * kKiB));
  // Before the index hears of them. The rest of a requirement could be any text of the code's.
  Json names = Json::array();
  for (const Requirement& requirement : plan.job.packages) names.push_back(requirement.name);
  TRY(record("session.install", {{"install", number}, {"names", std::move(names)}}));

  if (const auto cached = packages_.find(plan)) {
    finish(number, cached);
    return {};
  }
  packages_.install(session_.caller(), plan,
                    lifetime_.guard([this, number, held = std::make_shared<Reservation>(std::move(held))](
                                        const Wheels& wheels) { finish(number, wheels); }));
  return {};
}

void SessionInstalls::finish(std::uint64_t number, const Wheels& wheels) {
  const auto hand_over = [&]() -> Checked<std::string> {
    Json facts{{"install", number}};
    if (wheels) facts["packages"] = (*wheels)->packages;
    if (!wheels) facts["cause"] = name_of(wheels.error().cause);
    TRY(record("session.install_result", std::move(facts)));
    return packages_.archive_of(*TRY(wheels));
  };
  pending_.extract(number).mapped().answer(hand_over());
}

Checked<> SessionInstalls::record(const char* type, Json facts) const {
  return audited(
      context_.audit.try_record({type, session_.id(), session_.caller().to_json(), std::move(facts)}));
}

}  // namespace sandboxd
