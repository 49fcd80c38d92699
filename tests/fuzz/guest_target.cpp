// As a guest whose kernel has been taken over: any bytes on its stream, to the real link and real runs.

#include <list>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "supervisor/guest/guest_link.h"
#include "supervisor/host/plan_specs.h"
#include "supervisor/run/run.h"
#include "targets.h"

namespace sandboxd {
namespace {

// A cell that is nothing but its link. Its stream says `bytes`, and then ends.
class LinkedCell final : public Cell {
 public:
  LinkedCell(EventLoop& loop, const Plan& plan, std::string_view bytes) {
    Pipe incoming = make_pipe().value();
    Pipe outgoing = make_pipe().value();
    require(write_all(incoming.write.get(), bytes.substr(0, 32 * kKiB)).has_value());
    unread_ = std::move(outgoing.read);
    link_ = std::make_unique<GuestLink>(
        loop, Watch(loop, std::move(incoming.read)), Watch(loop, std::move(outgoing.write)),
        spec_of(plan, {}), 1,
        GuestLink::Events{.lost = [this](Ending ending) { events_.lost(std::move(ending)); },
                          .killed = [] {},
                          .broken = [] {},
                          .why_closed = [] { return Ending::fault(Cause::cell_lost, "closed"); },
                          .is_shut = [] { return true; },
                          .wants_gate = [](ChannelId) {},
                          .after_unfrozen =
                              [](Timer& timer, Clock::duration delay, std::function<void()> callback) {
                                timer.after(delay, std::move(callback));
                              }});
  }

  void prepare(Events events) override { events_ = std::move(events); }
  std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) override {
    return link_->start(spec_of(order, ""), listener);
  }
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) override {
    link_->transfer(call, std::move(done));
  }
  void kill() override { link_->kill(); }
  CellCounters counters() override {
    return {{}, link_->status().memory_kills, link_->status().refused_processes};
  }
  std::string take_background_output() override { return link_->take_background_output(); }

  void collect(CollectOrder /*order*/, std::function<void(Result<>)> /*done*/) override {}
  void save(const SaveOrder& /*order*/, SaveOrder::Done /*done*/) override {}
  void snapshot(const SaveOrder& /*order*/, SaveOrder::Done /*done*/) override {}
  void keep_after_crash(const std::string& /*snapshot*/) override {}
  [[nodiscard]] std::chrono::microseconds cpu_time() const override { return {}; }
  [[nodiscard]] std::optional<std::chrono::microseconds> cpu_wait_time() const override { return {}; }
  [[nodiscard]] std::chrono::microseconds throttled_time() const override { return {}; }
  [[nodiscard]] std::uint64_t memory_bytes() const override { return 0; }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override { return 0; }
  [[nodiscard]] bool is_disk_full() const override { return link_->status().is_disk_full; }
  [[nodiscard]] DiskUse disk_use() const override { return {}; }
  [[nodiscard]] bool has_background_work() const override { return false; }
  void enforce_memory_limit() override {}
  void set_yielding(bool /*is_yielding*/) override {}
  void rest() override {}
  [[nodiscard]] std::uint64_t lost_interpreters() const override { return 0; }
  void keep_until_gone(Reservation /*memory*/) override {}

 private:
  Events events_;
  Fd unread_;
  std::unique_ptr<GuestLink> link_;
};

Plan plan_of(Job::Role role, bool is_command) {
  static const auto kPolicy =
      std::make_shared<ActivePolicy>(ActivePolicy{.rules = parse_policy(R"({"image": "a"})").value()});
  Plan plan{.job = {.role = role, .is_command = is_command, .input = "in", .secrets = {"opens a gate"}},
            .policy = kPolicy,
            .limits = Limits::defaults()};
  if (is_command) plan.job.arguments = {"a"};
  return plan;
}

}  // namespace

// The first byte chooses code, a command, or a session with a call of each kind and a transfer. Every run
// must end, once, with a result that can be written out.
void fuzz_guest(std::string_view bytes) {
  if (bytes.empty()) return;
  const int choice = static_cast<unsigned char>(bytes.front()) % 3;
  const Plan first = plan_of(choice == 2 ? Job::Role::session : Job::Role::job, choice == 1);
  const Plan code = plan_of(Job::Role::call, false);
  const Plan command = plan_of(Job::Role::call, true);
  EventLoop loop;
  LinkedCell cell(loop, first, bytes.substr(1));
  std::list<Run> runs;
  std::size_t ended = 0;
  const auto start = [&](ProcessOrder::Kind kind, const Plan& plan) {
    const auto on_end = [&, kind](const Outcome& outcome) {
      require(parse_json(result_text("id", plan, outcome)).has_value());
      ++ended;
      if (kind == ProcessOrder::Kind::first) loop.stop();
    };
    runs.emplace_back(loop, 0, cell, ProcessOrder{kind, &plan}, Run::Events{.ended = on_end});
  };
  cell.prepare({.lost = [&](Ending ending) {
    runs.front().stop(std::move(ending));
    cell.kill();
  }});
  start(ProcessOrder::Kind::first, first);
  const FileCall read;
  if (choice == 2) {
    start(ProcessOrder::Kind::code, code);
    start(ProcessOrder::Kind::command, command);
    cell.transfer(read, [](const Result<std::string>&) {});
  }
  Timer hang(loop);
  hang.after(std::chrono::seconds(20), [] { require(false); });
  loop.run();
  require(ended == runs.size());
}

}  // namespace sandboxd
