#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>

#include "contract/policy.h"

namespace sandboxd::egress {

// What the resolver has just told one job. apt makes a request for each package, and resolvers slow down
// whoever asks that often. Any thread may use it.
class NameCache {
 public:
  std::optional<std::vector<Address>> find(const std::string& host) {
    const std::scoped_lock lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (now > emptied_ + kMaxAge || addresses_.size() > kMaxNames) {
      addresses_.clear();
      emptied_ = now;
    }
    const auto found = addresses_.find(host);
    return found == addresses_.end() ? std::nullopt : std::optional(found->second);
  }

  void add(const std::string& host, const std::vector<Address>& addresses) {
    const std::scoped_lock lock(mutex_);
    addresses_[host] = addresses;
  }

 private:
  static constexpr auto kMaxAge = std::chrono::seconds(10);
  static constexpr std::size_t kMaxNames = 64;

  std::mutex mutex_;
  std::chrono::steady_clock::time_point emptied_ = std::chrono::steady_clock::now();
  std::map<std::string, std::vector<Address>> addresses_;
};

}  // namespace sandboxd::egress
