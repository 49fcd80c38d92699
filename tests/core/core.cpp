#include "core.h"

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd::fake {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToDeadline = 1s;  // less than any grace, so that it falls within those too

Catalog test_catalog() {
  const std::string with_packages = R"({"image": "a", "packages": {"allow": ["*"], "wheels": "/wheels"}})";
  const std::string with_volume =
      R"({"image": "a", "filesystem": "writable", "snapshots": {}, "volumes": {"v": {"size_mib": 8}}})";
  const std::string digest = "sha256:" + std::string(64, '0');
  const std::string installer = parse_policy(with_packages).value().packages.installer_policy(digest);
  return Catalog::decode(
             Catalog::encode({"{}"}, {4, 65'536},
                             {{.name = "default/installer", .text = installer},
                              {.name = "default", .text = with_packages},
                              {.name = "writable",
                               .text = R"({"image": "a", "filesystem": "writable", "snapshots": {}})",
                               .images = {{digest}}},
                              {.name = "with-volume", .text = with_volume, .images = {{digest}}},
                              {.name = "approved", .text = R"({"image": "a", "approve": ["run"]})"},
                              {.name = "held", .text = R"({"image": "a", "approve": ["outputs"]})"}}))
      .value();
}

}  // namespace

void FakeCall::answer_raw(std::string result, std::string /*raw*/) { answers.push_back(Json::parse(result)); }

void FakeCall::refuse(Refusal refusal) { answers.push_back(error_data(refusal)); }

void FakeCall::notify(std::string_view method, Json params) {
  params["method"] = method;
  notifications.push_back(std::move(params));
}

void FakeCall::hang_up() {
  is_abandoned_ = true;
  if (on_abandoned_) std::exchange(on_abandoned_, nullptr)();
}

Json FakeCall::answer() const {
  EXPECT_EQ(answers.size(), 1);
  return answers.empty() ? Json{{"reason", "no"}, {"cause", "answer"}} : answers.front();
}

// In memory, where a sync takes no time.
TemporaryFolder::TemporaryFolder() : path("/dev/shm/sandboxd-test-XXXXXX") {
  EXPECT_NE(::mkdtemp(path.data()), nullptr);
}

TemporaryFolder::~TemporaryFolder() { EXPECT_TRUE(remove_tree(path)); }

Fd TemporaryFolder::open(const std::string& name) const {
  EXPECT_TRUE(make_folders(path + "/" + name));
  return open_folder(path + "/" + name).value();
}

Core::Core()
    : catalog(test_catalog()),
      audit(AuditLog::open(loop, folder.open("audit"), folder.open("control").get()).value()) {
  [[maybe_unused]] static const bool kIsQuiet = (log::start("core", true), true);
  admission.set_budget(catalog.config.budget);
  host.snapshot_folder = folder.path + "/snapshots";
  store.set_capacity_each(kMiB * kMiB);
  api.add(job_api.methods());
  api.add(session_api.methods());
  api.add(operator_api.methods());
}

Core::~Core() {
  jobs.shut_down(true);
  finish();
  host.memory_of_dying_cells.clear();
  EXPECT_TRUE(jobs.all().empty());
  EXPECT_TRUE(host.cells.empty());
  EXPECT_EQ(approvals.size(), 0);
  for (const Json& figure : admission.stats()) EXPECT_EQ(figure, 0) << to_text(admission.stats());
  EXPECT_TRUE(admission.hold_bytes({kCaller}, 1024 * kMiB)) << "bytes of the caller's are still counted";
  EXPECT_EQ(events("job.finished").size(), events("job.accepted").size());
  settle();
}

std::shared_ptr<FakeCall> Core::call(const std::string& method, const Json& params, uid_t uid) {
  auto call = std::make_shared<FakeCall>(uid);
  const Json request{{"jsonrpc", "2.0"}, {"id", 1}, {"method", method}, {"params", params}};
  api.serve(call, rpc::parse_request(to_text(request)));
  return call;
}

FakeCell& Core::cell() {
  if (host.cells.size() != 1) {
    throw std::logic_error("there are " + std::to_string(host.cells.size()) + " cells");
  }
  return *host.cells.front();
}

void Core::go_on(std::size_t steps) {
  for (; steps > 0; --steps) {
    for (FakeCell* each : std::list(host.cells)) {
      if (std::ranges::count(host.cells, each) > 0) each->go_on();
    }
    settle();
  }
}

void Core::finish() {
  hold_workers(false);
  admission.set_paused(false);
  advance(3s);  // past the grace of a collection that was cancelled
  for (int round = 0; round < 20; ++round) {
    go_on();
    const Json listed = approvals.list({}, "");
    for (const Json& waiting : listed["approvals"]) {
      call("approval.decide", {{"id", waiting["id"]}, {"allow", true}, {"sha256", waiting["sha256"]}}, 0);
    }
    advance(50ms);
  }
}

std::vector<Json> Core::events(const std::string& type, const std::string& id) const {
  std::vector<Json> found;
  const std::vector<std::string> names = list_folder(audit->folder()).value();
  for (const std::string& name : names) {
    if (!name.ends_with(".jsonl")) continue;
    for (const std::string& line : split(read_file(name, audit->folder()).value(), '\n')) {
      const Json event = Json::parse(line);
      if (event["type"] == type && (id.empty() || event["job"] == id)) found.push_back(event);
    }
  }
  return found;
}

std::string Core::first_id() const { return events("job.accepted").at(0)["job"]; }

std::string deadline_soon() { return timestamp(moment_now() + kTimeToDeadline); }

void strike(Core& core, Blow blow, FakeCall& caller) {
  switch (blow) {
    case Blow::cancel: core.call("job.cancel", {{"id", core.first_id()}}); break;
    case Blow::hang_up: caller.hang_up(); break;
    case Blow::deadline: advance(kTimeToDeadline); break;
    case Blow::lost_cell:
      if (!core.host.cells.empty()) core.cell().lose();
      break;
    case Blow::shutdown: core.jobs.shut_down(true); break;
  }
}

std::string ending_of(const Json& json) {
  const std::string kind = json.value("status", json.value("reason", "ok"));
  return kind == "ok" ? kind : kind + " " + json["cause"].get<std::string>();
}

}  // namespace sandboxd::fake
