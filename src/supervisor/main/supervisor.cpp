#include "supervisor/main/supervisor.h"

#include <malloc.h>

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {

Supervisor::Supervisor(EventLoop& loop, std::unique_ptr<AuditLog> audit, bool is_private)
    : loop_(loop),
      is_private_(is_private),
      audit_(std::move(audit)),
      admission_(loop, session_group_),
      link_(
          loop, Fd(wire::kLauncherFd),
          [this](wire::Notice::Kind kind, Packet packet) { on_notice(kind, std::move(packet)); },
          [] {
            // Every cell is dying. The log is in its files, and the next start records the jobs as lost.
            log::error("the launcher has gone");
            std::_Exit(1);
          }),
      catalog_watch_(loop, link_),
      revision_watch_(loop, link_),
      pools_(loop, link_, !is_private),
      store_(loop, Fd(wire::kStoreFolderFd), wire::kStateLockFd),
      layers_(loop, Fd(wire::kLayerFolderFd)),
      control_folder_(wire::kControlFolderFd),
      replay_guard_(loop, control_folder_.get()),
      switches_(Switches::load(control_folder_.get())),
      approvals_(loop, *audit_, admission_, catalog_),
      jobs_({loop, *audit_, admission_, pools_, metrics_, snapshots_, volumes_, disks_}, replay_guard_),
      packages_(jobs_, layers_, catalog_),
      intake_(jobs_, catalog_, switches_, replay_guard_, store_, packages_, approvals_),
      session_api_(catalog_, switches_, intake_, jobs_, store_),
      job_api_(catalog_, intake_, jobs_, store_, approvals_, session_api_),
      operator_api_(
          catalog_, jobs_, approvals_, switches_, control_folder_.get(), [this] { follow_switches(); },
          std::bind_front(&CatalogWatch::reload, &catalog_watch_)),
      daemon_api_(catalog_, switches_, jobs_, approvals_, store_, layers_),
      audit_feed_(loop, *audit_, catalog_),
      server_(loop, catalog_, std::bind_front(&CatalogWatch::when_current, &catalog_watch_),
              [this](const std::shared_ptr<Call>& call, rpc::Request request) {
                serve(call, std::move(request));
              }),
      drain_timer_(loop),
      trim_timer_(loop) {
  admission_.set_audit_check([this] { return !audit_->is_behind(); });
  api_.add(job_api_.methods());
  api_.add(audit_feed_.methods());
  api_.add(daemon_api_.methods());
  api_.add(session_api_.methods());
  api_.add(operator_api_.methods());
  api_.add(snapshot_api_.methods());
  api_.add(volume_api_.methods());
  api_.add(server_.methods());
}

int Supervisor::run() {
  loop_.run();
  return exit_code_;
}

void Supervisor::on_notice(wire::Notice::Kind kind, Packet packet) {
  if (kind == wire::Notice::Kind::image_watch) return catalog_watch_.start(std::move(packet.fds.at(0)));
  if (kind == wire::Notice::Kind::loaded) return catalog_watch_.note_loaded();
  if (kind == wire::Notice::Kind::not_reloaded) {
    catalog_.reload_problems = {printable(packet.bytes)};
    return record_catalog();
  }
  if (kind == wire::Notice::Kind::ping) return link_.send({.kind = wire::Request::Kind::alive});
  if (kind == wire::Notice::Kind::drain) {
    // A second request to stop does not wait.
    return drain(is_draining_ || is_private_ ? Clock::duration{}
                                             : from_seconds(catalog_.config.drain_time.count()));
  }
  const Result<> followed = during("take the launcher's catalog", follow_catalog(packet));
  log::if_failed(followed);
  if (is_serving_) return;
  if (followed) return start_serving();
  loop_.stop();
}

Result<> Supervisor::follow_catalog(const Packet& packet) {
  if (packet.fds.size() != 1) return fail("it came without its file");
  auto catalog = Catalog::decode(TRY(read_all(packet.fds.front().get())));
  if (!catalog) return fail(catalog.error().message);
  catalog_ = std::move(*catalog);
  admission_.set_budget(catalog_.config.budget);
  disks_.set_limit(catalog_.config.budget.disk_mib);
  layers_.set_capacity(catalog_.config.package_cache_mib * kMiB);
  follow_switches();
  revision_watch_.follow(catalog_);
  store_.set_capacity_each(catalog_.config.store_mib * kMiB);
  store_.set_keys(catalog_.keys);
  audit_->follow(catalog_.config.audit, catalog_.keys->audit_key);

  record_catalog();

  const auto is_revoked = [this](const Task& task) {
    const Plan& plan = task.plan();
    return !plan.signer.empty() && task.state() < Task::State::running &&
           catalog_.keys->signer_for(plan.job.signed_by, plan.job.policy) == nullptr;
  };
  jobs_.stop_each(is_revoked, Ending::cancelled(Cause::key_revoked,
                                                "because the key that signed it is no longer trusted"));
  return {};
}

void Supervisor::record_catalog() {
  Json policies = Json::object();
  for (const auto& [name, policy] : catalog_.policies) {
    policies[name] = {{"policy_sha256", policy->sha256}, {"image_digest", policy->listing.image_digest}};
  }
  Json facts{{"version", SANDBOXD_VERSION}, {"policies", policies}};
  for (const Keyring::Signer& signer : catalog_.keys->signers) {
    facts["trusted_keys"][signer.name] = {{"key", signer.key.id()}, {"policies", signer.policies}};
  }
  if (!catalog_.reload_problems.empty()) facts["problems"] = catalog_.reload_problems.size();
  audit_->record({.type = is_serving_ ? "daemon.reloaded" : "daemon.started", .facts = std::move(facts)});
}

void Supervisor::follow_switches() {
  admission_.set_paused(switches_.pause_reason.has_value());
  pools_.follow(catalog_, switches_.blocked_images);
}

void Supervisor::start_serving() {
  is_serving_ = true;
  if (is_private_) {
    server_.adopt(Fd(wire::kApiFd), [this] { drain({}); });
  } else {
    intake_.resume_unfinished();  // a private daemon leaves them for the service, whose policies they need
    server_.listen(Fd(wire::kApiFd));
  }
  link_.send({.kind = wire::Request::Kind::serving});
}

void Supervisor::serve(const std::shared_ptr<Call>& call, rpc::Request request) {
  if (!trim_timer_.pending()) trim_heap_when_idle();
  api_.serve(call, std::move(request));
}

// The allocator would keep the pages of a long queue or a large request for ever.
void Supervisor::trim_heap_when_idle() {
  trim_timer_.after(std::chrono::seconds(2), [this] {
    if (!jobs_.is_quiet()) return trim_heap_when_idle();
    ::malloc_trim(0);
  });
}

void Supervisor::drain(Clock::duration patience) {
  is_draining_ = true;
  pools_.stop_keeping_spares();
  stop_when_idle(Clock::now() + patience);
}

void Supervisor::stop_when_idle(Clock::time_point cancel_at) {
  constexpr auto kTimeToRead = std::chrono::seconds(2);  // for a client whose answer is on its way
  jobs_.shut_down(Clock::now() >= cancel_at);
  if (!jobs_.has_shut_down() || (server_.has_unsent_answers() && Clock::now() < cancel_at + kTimeToRead)) {
    return drain_timer_.after(std::chrono::milliseconds(10),
                              [this, cancel_at] { stop_when_idle(cancel_at); });
  }
  audit_->record({.type = "daemon.stopped"});
  exit_code_ = 0;
  loop_.stop();
}

}  // namespace sandboxd
