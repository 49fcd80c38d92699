#include "confine/call_ranges.h"

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <cstddef>
#include <vector>

namespace sandboxd {
namespace {

// Where each run starts, and the first number after it. So a call matches if an odd count of these is at
// or below its number.
std::vector<std::uint32_t> edges_of(const std::set<std::uint32_t>& numbers) {
  std::vector<std::uint32_t> edges;
  for (const std::uint32_t number : numbers) {
    if (!edges.empty() && edges.back() == number) {
      ++edges.back();
    } else {
      edges.insert(edges.end(), {number, number + 1});
    }
  }
  return edges;
}

// A binary search, with one jump for each edge. It uses only what the kernel can work out for each number
// beforehand, so these calls never run the filter.
class RangeSearch {
 public:
  explicit RangeSearch(std::vector<std::uint32_t> edges) : edges_(std::move(edges)) {}

  [[nodiscard]] std::size_t size() const { return match_at() + 1; }

  std::string program(std::uint32_t action, std::uint32_t architecture) {
    add_load(offsetof(seccomp_data, arch));
    add_jump(BPF_JEQ, architecture, code_.size() + 1, size());
    add_load(offsetof(seccomp_data, nr));
    add_search(0, edges_.size());
    code_.push_back({.code = BPF_RET | BPF_K, .k = action});
    return {reinterpret_cast<const char*>(code_.data()), code_.size() * sizeof(sock_filter)};
  }

 private:
  [[nodiscard]] std::size_t match_at() const { return 3 + edges_.size(); }

  // The place to go to, once the count of edges at or below the number is known.
  [[nodiscard]] std::size_t verdict_at(std::size_t count) const {
    return count % 2 == 1 ? match_at() : size();
  }

  void add_load(std::uint32_t offset) { code_.push_back({.code = BPF_LD | BPF_W | BPF_ABS, .k = offset}); }

  void add_jump(std::uint16_t test, std::uint32_t value, std::size_t if_true, std::size_t if_false) {
    const std::size_t next = code_.size() + 1;
    code_.push_back({static_cast<std::uint16_t>(BPF_JMP | test | BPF_K),
                     static_cast<std::uint8_t>(if_true - next), static_cast<std::uint8_t>(if_false - next),
                     value});
  }

  // For a number that is at or above the edges before `first`, and below those from `end` on.
  void add_search(std::size_t first, std::size_t end) {
    if (first == end) return;
    const std::size_t middle = (first + end) / 2;
    const std::size_t lower_half = code_.size() + 1;
    const std::size_t upper_half = lower_half + (middle - first);
    add_jump(BPF_JGE, edges_[middle], middle + 1 == end ? verdict_at(end) : upper_half,
             middle == first ? verdict_at(first) : lower_half);
    add_search(first, middle);
    add_search(middle + 1, end);
  }

  std::vector<std::uint32_t> edges_;
  std::vector<sock_filter> code_;
};

}  // namespace

Result<std::string> answer_call_ranges(std::uint32_t action, std::uint32_t architecture,
                                       const std::set<std::uint32_t>& numbers) {
  if (numbers.empty()) return "";
  RangeSearch search(edges_of(numbers));
  if (search.size() > UINT8_MAX) {
    return fail("the seccomp filter has more runs of calls than a jump can pass");
  }
  return search.program(action, architecture);
}

}  // namespace sandboxd
