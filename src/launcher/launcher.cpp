#include "launcher/launcher.h"

#include <systemd/sd-daemon.h>

#include <csignal>

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {

using NoticeKind = wire::Notice::Kind;

Launcher::Launcher(EventLoop& loop, const Options& options, Configuration& configuration,
                   const CgroupTrees& cgroups, Fd layers, MounterFiles mounter, Fd supervisor, Fd signals)
    : loop_(loop),
      options_(options),
      configuration_(configuration),
      cgroups_(cgroups),
      layers_(std::move(layers)),
      mounter_(std::move(mounter)),
      proxy_(loop, options, configuration),
      supervisor_(
          loop, std::move(supervisor), [this](Packet packet) { log::if_failed(serve(std::move(packet))); },
          [this] { loop_.stop(); }),
      signals_(loop, std::move(signals)),
      next_ping_(loop) {}

void Launcher::run(Fd image_watch, Fd catalog) {
  if (image_watch) tell({NoticeKind::image_watch}, {}, fd_list(std::move(image_watch)));
  tell({NoticeKind::catalog}, {}, fd_list(std::move(catalog)));
  take_signals();
  keep_pinging();
  loop_.run();
}

// systemd's watchdog is fed only by the supervisor's answer, so it covers both event loops.
void Launcher::keep_pinging() {
  std::uint64_t patience_us = 0;
  if (::sd_watchdog_enabled(0, &patience_us) <= 0) return;
  tell({NoticeKind::ping});
  next_ping_.after(std::chrono::microseconds(patience_us / 3), [this] { keep_pinging(); });
}

Result<> Launcher::serve(Packet packet) {
  using Kind = wire::Request::Kind;
  const auto request = TRY(packet.take_header<wire::Request>());
  const auto realm = realms_.find(request.realm);
  const auto cell = cells_.find(request.cell);
  switch (request.kind) {
    case Kind::serving:
      ::sd_notify(0, "READY=1");
      log::info("serving on " + options_.socket);
      return {};
    case Kind::alive: ::sd_notify(0, "WATCHDOG=1"); return {};
    case Kind::open_realm:
      if (realm == realms_.end()) open_realm(request);
      return {};
    case Kind::close_realm:
      if (realm != realms_.end()) realm->second->kill(packet.bytes);
      return {};
    case Kind::make_cell:
      if (cell == cells_.end()) make_cell(request, packet.bytes);
      return {};
    case Kind::set_limits:
      if (cell != cells_.end()) cell->second->set_limits(request.limits);
      return {};
    case Kind::destroy_cell:
      if (cell != cells_.end()) cell->second->destroy(packet.bytes);
      return {};
    case Kind::order_disk:
      if (cell != cells_.end()) cell->second->order_disk(packet.bytes);
      return {};
    case Kind::restart_job:
      if (cell != cells_.end()) cell->second->restart_job(request.job);
      return {};
    case Kind::interrupt:
      if (cell != cells_.end()) cell->second->interrupt();
      return {};
    case Kind::attach_layer:
      if (cell != cells_.end()) cell->second->attach_layer(layers_, packet.bytes);
      return {};
    case Kind::open_gate: proxy_.open_gate(request.revision, std::move(packet.fds)); return {};
    case Kind::release_revision: configuration_.release(request.revision); return {};
    case Kind::probe_proxy: return proxy_.probe(std::move(packet.fds));
    case Kind::end_proxy: proxy_.end(); return {};
    case Kind::list_images:
    case Kind::reload:
      reload(request.kind == Kind::reload ? Configuration::Change::files : Configuration::Change::images);
      tell({NoticeKind::loaded});
      return {};
  }
  return fail("the supervisor sent an unknown request");
}

void Launcher::open_realm(const wire::Request& request) {
  const std::uint64_t id = request.realm;
  const auto revision = configuration_.find(request.revision);
  if (!revision) return tell({NoticeKind::realm_gone, id}, "the policy has been replaced");
  auto realm = std::make_shared<Realm>(
      loop_, revision, [this, id](NoticeKind kind, std::string_view text, std::vector<Fd> fds) {
        tell({kind, id}, text, std::move(fds));
        if (kind == NoticeKind::realm_gone) realms_.erase(id);
      });
  if (const auto started = realm->start(options_, mounter_); !started) {
    return tell({NoticeKind::realm_gone, id}, started.error().message);
  }
  realms_[id] = std::move(realm);
}

void Launcher::make_cell(const wire::Request& request, const std::string& text) {
  const std::uint64_t id = request.cell;
  const auto realm = realms_.find(request.realm);
  const CgroupTree& tree = request.limits.is_session != 0 ? *cgroups_.sessions : *cgroups_.jobs;
  cells_[id] = std::make_unique<LaunchedCell>(
      loop_, tree, id, [this, id](NoticeKind kind, std::string_view told, std::vector<Fd> fds) {
        tell({kind, id}, told, std::move(fds));
        if (kind == NoticeKind::cell_gone) cells_.erase(id);
      });
  if (realm == realms_.end()) return cells_[id]->make(nullptr, nullptr, request, text, mounter_);
  // Its list of images may have changed since the realm began.
  const auto revision = configuration_.find(realm->second->revision().limits.revision);
  cells_[id]->make(realm->second, revision ? revision.get() : &realm->second->revision(), request, text,
                   mounter_);
}

void Launcher::tell(wire::Notice notice, std::string_view text, std::vector<Fd> fds) {
  supervisor_.send(Packet::of(notice, text, std::move(fds)));
}

void Launcher::take_signals() {
  while (const int signal = take_signal(signals_.fd())) {
    if (signal != SIGHUP || options_.is_private()) {
      ::sd_notify(0, "STOPPING=1");
      tell({NoticeKind::drain});
    } else {
      reload(Configuration::Change::files);
    }
  }
  signals_.when_readable([this] { take_signals(); });
}

void Launcher::reload(Configuration::Change change) {
  Result<Fd> catalog = configuration_.load(change);
  if (catalog) return tell({NoticeKind::catalog}, {}, fd_list(std::move(*catalog)));
  log::error("not reloaded: " + catalog.error().message);
  tell({NoticeKind::not_reloaded}, catalog.error().message);
}

}  // namespace sandboxd
