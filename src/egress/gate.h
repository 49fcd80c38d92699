#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>

#include "base/sys/packet.h"
#include "contract/config.h"
#include "contract/policy.h"
#include "egress/name_cache.h"
#include "egress/stream.h"
#include "egress/tls.h"
#include "wire/gate.h"

namespace sandboxd::egress {

// Why a request gets an answer of ours.
struct ProxyError {
  int status = 0;
  std::string message;
};

template <class T = void>
using ProxyResult = Result<T, ProxyError>;

// What the connections of one job share: its grants, its allowances, and the reports to the supervisor. Any
// thread may use it.
class Gate {
 public:
  // On a thread of its own, until the job has ended.
  static void serve(Packet order);

  // Whether the job asked for it and the policy lists it. No name is looked up before this.
  ProxyResult<> admit(const Destination& destination);
  // Whether it is a port of the loopback other than those that the job asked for, where it has asked for any.
  [[nodiscard]] bool is_in_cell(const Destination& destination) const;
  // A TCP socket of the cell's network, which can reach nothing else.
  Result<Fd> socket_in_cell(bool is_v6);
  // Reports a denial. `reason` is a word for the audit log.
  std::unexpected<ProxyError> deny(const std::string& destination, const char* reason,
                                   const std::string& message);

  // Each counts as a connection would, since a name can carry data.
  ProxyResult<> count_look_up(const Destination& destination);
  NameCache& names() { return names_; }
  // A connection to the outside is counted from begin_connection(), and reported by end_connection().
  ProxyResult<> begin_connection(const Destination& destination);
  Result<> count_bytes(const Destination& destination, std::size_t bytes);
  void end_connection(const wire::GateReport& totals, const std::string& text);

  [[nodiscard]] bool has_installs() const { return has_installs_; }
  // Passes pip's request to the supervisor, and waits for the archive.
  ProxyResult<Fd> fetch_wheels(const std::string& request, const Stream& client);

  // The names of the job's secrets that may be sent there.
  [[nodiscard]] std::vector<std::string> secrets_for(const Destination& destination) const;
  [[nodiscard]] const std::string& placeholder_of(const std::string& secret) const {
    return placeholders_.at(secret);
  }
  // Reads the file anew, and reports the use.
  Result<std::string> use_secret(const std::string& secret, const Destination& destination);
  // Every form in which a secret has left, so that an answer that repeats one can be masked.
  // Gives false if there are too many.
  bool note_sent(const std::string& form);
  [[nodiscard]] std::vector<std::string> sent_forms() const;

  [[nodiscard]] const NetworkRules& rules() const { return policy_.network; }
  [[nodiscard]] const std::optional<Url>& upstream_proxy() const { return upstream_proxy_; }
  [[nodiscard]] const std::string& operators_authorities() const { return authorities_; }
  Result<Tls> impersonate(const std::string& host) const;
  [[nodiscard]] int stop_fd() const { return stop_.get(); }

 private:
  Result<Fd> open(Packet& order);
  Checked<> read_grants(const Json& asked);
  static void start_client(const std::shared_ptr<Gate>& gate, Fd client);
  void close();
  void report(wire::GateReport what, const std::string& text = {}, std::vector<Fd> fds = {}) const;
  std::unexpected<ProxyError> deny_bytes(const Destination& destination);
  std::unexpected<ProxyError> deny_connections(const Destination& destination, const char* field,
                                               std::uint64_t max_count);

  std::uint64_t revision_ = 0;
  Fd reports_, stop_;
  Fd init_;  // only if the job has asked for the host's loopback
  std::mutex init_mutex_;
  Policy policy_;
  std::optional<Url> upstream_proxy_;
  std::string authorities_;
  Destinations asked_;
  bool has_installs_ = false;
  std::map<std::string, std::string> placeholders_;
  std::optional<CertificateAuthority> authority_;
  std::atomic<std::uint64_t> clients_ = 0, bytes_ = 0, denials_ = 0, look_ups_ = 0, installs_ = 0;
  NameCache names_;

  mutable std::mutex mutex_;  // for the rest
  std::condition_variable on_connection_end_;
  std::uint64_t connections_ = 0, open_connections_ = 0;
  std::set<std::string> sent_forms_;
  bool is_closed_ = false;
};

}  // namespace sandboxd::egress
