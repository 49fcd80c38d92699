// libFuzzer targets for everything that reads bytes from a client, an operator or a cell. $FUZZ_TARGET picks
// one.

#include "targets.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstdlib>
#include <map>

#include "audit/reading/event_filter.h"
#include "base/codec/lines.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "contract/envelope.h"
#include "contract/plan.h"
#include "supervisor/api/rpc.h"
#include "supervisor/host/output_reader.h"
#include "supervisor/run/reports.h"
#include "supervisor/store/artifacts.h"

namespace sandboxd {
namespace {

bool stays_beneath(const std::string& path) {
  return !path.empty() && !path.starts_with('/') && !path.contains('\0') &&
         !("/" + path + "/").contains("/../");
}

void require_sound(const Refusal& refusal) {
  const std::string line = rpc::error_line(1, {refusal});
  require(Json::accept(line) && line.find('\n') == line.size() - 1 &&
          printable(refusal.message) == refusal.message);
}

void fuzz_framing(std::string_view bytes) {
  constexpr std::size_t kMaxBytes = 512;
  LineReader lines(kMaxBytes);
  const std::size_t piece = 1 + (bytes.size() % 61);
  for (std::size_t at = 0; at <= bytes.size(); at += piece) {
    lines.add(bytes.substr(at, piece));
    if (at + piece > bytes.size()) lines.finish();
    while (const auto line = lines.next()) {
      require(line->is_too_long || line->text.size() <= kMaxBytes);
      const rpc::Request request =
          line->is_too_long ? rpc::too_long_request(line->text) : rpc::parse_request(line->text);
      if (request.fault) require_sound(request.fault->refusal);
      if (request.work && !*request.work) require_sound(request.work->error());
      require(lines.take_raw(request.raw_size.value_or(0)).size() <= request.raw_size.value_or(0));
    }
  }
}

void require_within_policy(const Job& job, std::string_view policy) {
  const auto catalog = Catalog::decode(Catalog::encode(
      {"{}"}, {4, 1U << 30U}, {{.name = "default", .text = std::string(policy), .images = {{"a"}}}}));
  require(catalog.has_value());
  const auto plan = resolve(job, {}, *catalog);
  if (!plan) return require_sound(plan.error());
  for (const Limit limit : kAllLimits) {
    require(plan->limits.of(limit) <= plan->policy->rules.ceilings.of(limit));
  }
}

void fuzz_job(std::string_view bytes) {
  const auto json = parse_json(bytes);
  if (!json) return;
  const auto job = parse_job(*json);
  if (!job) return require_sound(job.error());
  for (const auto& [path, file] : job->files) {
    require(stays_beneath(path));
    if (path.contains('/')) {
      require(job->files.at(path.substr(0, path.rfind('/'))).kind == JobFile::Kind::folder);
    }
  }
  for (const std::string& dataset : job->datasets) require(stays_beneath(dataset));
  require_within_policy(*job,
                        R"({"image": "a", "max_limits": {"wall_s": 60}, "datasets": {"d": {"path": "/d"}}})");
}

void fuzz_policy(std::string_view bytes) {
  const auto policy = parse_policy(bytes);
  if (!policy) return require_sound(policy.error());
  require(!policy->image.name.contains('/'));
  require_within_policy({.policy = "default"}, bytes);
}

// As a cell's init that has been taken over.
void fuzz_init(std::string_view bytes) {
  const SocketPair sockets = make_socket_pair(SOCK_STREAM).value();
  require(write_all(sockets.theirs.get(), bytes).has_value() &&
          ::shutdown(sockets.theirs.get(), SHUT_WR) == 0);
  constexpr std::uint64_t kLimit = 64;
  const JobFolder folder(AT_FDCWD, "job_fuzz");
  ArtifactReceiver receiver({folder, kLimit, true}, kLimit);
  const Result<> received =
      read_outputs(sockets.ours.get(), "/workspace",
                   {{"**"}, kLimit, std::bind_front(&ArtifactReceiver::take, &receiver)});
  receiver.discard();
  if (!received) return;
  const Collected collected = receiver.take_collected();
  std::uint64_t total = 0;
  for (const Artifact& artifact : collected.artifacts) {
    require(stays_beneath(artifact.path) && artifact.sha256.size() == 64);
    total += artifact.size;
  }
  require(total <= kLimit);
}

// What is accepted has one form, and is an address for us exactly if it is one for the resolver.
void fuzz_host(std::string_view bytes) {
  const auto url = Url::parse(bytes);
  for (const auto& destination :
       {Destination::parse(bytes, 80), url ? std::optional(url->destination) : std::nullopt}) {
    if (!destination) continue;
    require(Destination::parse(destination->text()) == destination &&
            printable(destination->host) == destination->host);
    in_addr loose{};
    const auto address = destination->address();
    require((::inet_aton(destination->host.c_str(), &loose) == 1) == (address && !address->is_v6));
    require(!destination->host.contains('*') && !destination->host.ends_with('.'));
  }
  if (const auto pattern = Destination::parse_pattern(bytes)) {
    require(Destination::parse_pattern(pattern->text()) == pattern);
  }
}

// No input has this key's signature.
void fuzz_envelope(std::string_view bytes) {
  static const Keyring kKeys{.signers = {{"key", PrivateKey::generate().public_key(), {"*"}}}};
  const auto json = parse_json(bytes);
  if (!json) return;
  std::ignore = is_light_envelope(*json, kKeys);
  const auto job = open_envelope(*json, kKeys);
  require(!job);
  require_sound(job.error());
}

void fuzz_audit(std::string_view bytes) {
  const Json wanted{{"status", "ok"}, {"image", "a"}};
  auto filter = EventFilter::parse(Field(wanted, "the filter"));
  std::string picked;
  for (const std::string& line : split(bytes, '\n')) {
    if (const auto event = EventLine::scan(line)) filter->pass(*event, picked);
  }
  require(picked.size() <= bytes.size() + 1);
}

// As a job that writes to the runner's socket.
void fuzz_runner(std::string_view bytes) {
  const Plan plan{.policy = std::make_shared<ActivePolicy>(), .limits = Limits::defaults()};
  Outcome outcome{.is_state_kept = true};
  Reports reports(plan, outcome);
  while (const auto frame = wire::take_frame(bytes)) {
    const bool fits = frame->payload.size() <= reports.max_bytes(frame->kind);
    reports.take(frame->kind, fits ? std::optional<std::string>(frame->payload) : std::nullopt);
  }
  require(parse_json(rpc::result_opening(1) + result_text("id", plan, outcome) + "}").has_value());
}

}  // namespace
}  // namespace sandboxd

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace sandboxd;
  static const std::map<std::string, void (*)(std::string_view)> kTargets{{"framing", fuzz_framing},
                                                                          {"job", fuzz_job},
                                                                          {"policy", fuzz_policy},
                                                                          {"init", fuzz_init},
                                                                          {"runner", fuzz_runner},
                                                                          {"host", fuzz_host},
                                                                          {"envelope", fuzz_envelope},
                                                                          {"audit", fuzz_audit},
                                                                          {"proxy_http", fuzz_proxy_http},
                                                                          {"gateway_http", fuzz_gateway_http},
                                                                          {"gateway_body", fuzz_gateway_body},
                                                                          {"websocket", fuzz_websocket},
                                                                          {"mcp", fuzz_mcp},
                                                                          {"dockerfile", fuzz_dockerfile},
                                                                          {"comparison", fuzz_comparison},
                                                                          {"guest", fuzz_guest},
                                                                          {"launcher", fuzz_launcher}};
  const char* name = std::getenv("FUZZ_TARGET");
  kTargets.at(name != nullptr ? name : "")({data, size});
  return 0;
}
