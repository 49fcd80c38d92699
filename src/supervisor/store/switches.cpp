#include "supervisor/store/switches.h"

#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/store/record_files.h"

namespace sandboxd {
namespace {

constexpr const char* kSwitchesFile = "switches.json";

Checked<Switches> parse_switches(const Json& json) {
  const Field root(json, "it");
  TRY(root["v"].whole(1, 1));
  Switches switches;
  if (TRY(root["paused"].flag(false))) switches.pause_reason = TRY(root["reason"].text());
  for (std::string& digest : TRY(root["blocked_images"].texts())) {
    switches.blocked_images.insert(std::move(digest));
  }
  return switches;
}

}  // namespace

Switches Switches::load(int folder) {
  const auto text = read_file(kSwitchesFile, folder);
  if (!text && text.error().code == ENOENT) return {};
  if (auto switches = parse_switches(parse_json(text.value_or("")).value_or(Json()))) {
    return std::move(*switches);
  }
  const std::string reason = std::string("control/") + kSwitchesFile + " in the state folder cannot be read";
  log::error(reason + ", so admission is stopped");
  return {.pause_reason = reason};
}

Result<> Switches::save(int folder) const { return write_record_file(folder, kSwitchesFile, to_json()); }

Checked<> Switches::check_not_paused() const {
  if (!pause_reason) return {};
  return refuse(Cause::admission_paused, "an admin has stopped admission" +
                                             (pause_reason->empty() ? "" : ": " + printable(*pause_reason)));
}

Checked<> Switches::check(const Plan& plan) const {
  TRY(check_not_paused());
  return check_not_blocked(plan);
}

Checked<> Switches::check_not_blocked(const Plan& plan) const {
  const auto blocked = std::ranges::find_if(blocked_images, std::bind_front(&Plan::uses_image, &plan));
  if (blocked == blocked_images.end()) return {};
  const ActivePolicy& policy = *plan.policy;
  if (*blocked != policy.listing.image_digest) {
    return refuse(Cause::image_blocked, "an admin has blocked the image " + *blocked,
                  plan.job.from.empty() ? "/image" : "/from");
  }
  return refuse(Cause::image_blocked,
                "an admin has blocked " + policy.listing.image_digest + ", the image of " + named(policy),
                "/policy");
}

Json Switches::to_json() const {
  return {{"paused", pause_reason.has_value()},
          {"reason", pause_reason ? Json(*pause_reason) : Json()},
          {"blocked_images", blocked_images}};
}

}  // namespace sandboxd
