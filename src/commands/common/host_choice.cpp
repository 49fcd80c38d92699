#include "commands/common/host_choice.h"

#include <sys/timerfd.h>

#include <future>

#include "clients/cpp/rpc_stream.h"

namespace sandboxd::cli {
namespace {

// How long the others have, once one host has said yes. Until then the relay's own patience holds.
constexpr itimerspec kGrace{.it_value = {.tv_nsec = 500'000'000}};

// Nothing if `time_is_up` comes first.
std::optional<double> ask_for_load(Client& client, const Json& need, const Fd& time_is_up) {
  client.send("daemon.load", need);
  std::optional<Json> answer = client.receive({time_is_up.get()});
  if (!answer) return std::nullopt;
  const double load = result_of(std::move(*answer)).at("load");
  itimerspec left{};
  if (::timerfd_gettime(time_is_up.get(), &left) == 0 && left.it_value.tv_nsec == 0) {
    ::timerfd_settime(time_is_up.get(), 0, &kGrace, nullptr);
  }
  return load;
}

}  // namespace

Result<ChosenHost> choose_host(const std::vector<GatewayUrl>& hosts, const Json& need) {
  const Fd time_is_up = TRY(own(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create"));
  std::vector<ChosenHost> candidates;
  candidates.reserve(hosts.size());
  for (const GatewayUrl& host : hosts) candidates.push_back({host, Client(TRY(host.connect()).release())});
  std::vector<std::future<std::optional<double>>> loads;
  loads.reserve(hosts.size());
  for (ChosenHost& candidate : candidates) {
    loads.push_back(
        std::async(std::launch::async, [&] { return ask_for_load(candidate.client, need, time_is_up); }));
  }

  std::optional<std::pair<double, std::size_t>> best;
  std::optional<ClientError> refusal;
  for (std::size_t index = 0; index < loads.size(); ++index) {
    try {
      const std::optional<double> load = loads[index].get();
      if (load && (!best || *load < best->first)) best = {*load, index};
    } catch (const ClientError& error) {
      // What one host lacks may well be on another that cannot be asked.
      if (!refusal || refusal->reason() == "not_found") refusal = error;
    }
  }
  if (best) return std::move(candidates[best->second]);
  if (refusal) throw ClientError(*refusal);
  return fail("no host has answered");
}

}  // namespace sandboxd::cli
