#include "supervisor/jobs.h"

#include <algorithm>
#include <ranges>

#include "codec/text.h"
#include "contract/verdict.h"
#include "loop/log.h"
#include "sys/files.h"

namespace sandboxd {

std::uint64_t Jobs::store_room(uid_t caller) const {
  const std::uint64_t capacity = services_.catalog.config.store_mib * kMiB;
  return capacity - std::min(capacity, services_.store.bytes_of(caller));
}

Checked<std::shared_ptr<Jobs::Entry>> Jobs::admit(const Caller& caller, Checked<Plan> plan,
                                                  Delivery delivery) {
  auto entry = std::make_shared<Entry>(caller, TRY(std::move(plan)));
  if (is_closed_) return refuse(Reason::unavailable, "the daemon is shutting down");
  entry->stores_result = delivery == Delivery::store;
  if (entry->stores_result && (entry->plan.job.uploads_input || entry->plan.job.uploads_files())) {
    return refuse(Reason::invalid_request, "a job with an upload needs its caller to stay; use job.run");
  }
  if (entry->stores_result && store_room(caller.uid) == 0) return refuse(Reason::unavailable, kStoreIsFull);
  if (entry->plan.job.is_session()) TRY(check_room_for_session(entry->demand, entry->plan.policy->rules));
  TRY(services_.admission.check_room(entry->demand));
  const auto recorded = services_.audit.try_record(entry->accepted_event());
  if (!recorded) return std::unexpected(audit_refusal(recorded.error()));
  entry->pool = services_.pools.of(entry->plan.policy);
  entry->ticket = services_.admission.new_ticket();
  if (entry->plan.job.is_session()) sessions_[entry->id] = entry;
  return jobs_[entry->id] = entry;
}

Checked<> Jobs::check_room_for_session(const Demand& demand, const Policy& rules) const {
  const auto is_alike = [&](const auto& other) {
    return other.second->caller.uid == demand.caller && other.second->plan.job.policy == demand.policy;
  };
  if (std::cmp_greater_equal(std::ranges::count_if(sessions_, is_alike), rules.most_sessions)) {
    return refuse(Reason::busy, "policy " + in_quotes(demand.policy) + " lets one caller have " +
                                    std::to_string(rules.most_sessions) +
                                    " sessions, and that many are open; close one");
  }
  return services_.admission.check_beside_sessions(demand);
}

void Jobs::accept(const std::shared_ptr<Call>& call, Checked<Job> job, Delivery delivery) {
  Json facts = job ? Json{{"policy", is_plain_name(job->policy) ? Json(job->policy) : Json()},
                          {"code_sha256", job->is_session() ? Json() : Json(job->code_sha256)}}
                   : Json::object();
  const auto admitted =
      admit(call->caller(),
            job ? resolve(std::move(*job), call->caller(), services_.catalog) : std::unexpected(job.error()),
            delivery);
  if (!admitted) {
    const Refusal& refusal = admitted.error();
    ++refused_[std::string(name_of(refusal.reason))];
    // Neither the message nor the whole pointer, which may quote the job.
    facts["reason"] = name_of(refusal.reason);
    const std::vector<std::string> steps = split(refusal.field, '/');
    if (!steps.empty() && is_plain_name(steps.front())) facts["field"] = "/" + steps.front();
    std::ignore = services_.audit.try_record(
        {.type = "job.refused", .caller = call->caller().to_json(), .facts = std::move(facts)});
    return call->refuse(refusal);
  }

  Entry& entry = **admitted;
  if (delivery == Delivery::store) {
    call->answer({{"id", entry.id}});
  } else {
    if (entry.plan.job.is_session()) {
      entry.opener = call;
    } else {
      entry.waiters.push_back(call);
    }
    entry.uploads_from = call;
    if (delivery == Delivery::stream) entry.streams_to = call;
    call->when_abandoned([this, weak = std::weak_ptr(*admitted)] {
      if (const auto abandoned = weak.lock()) stop(abandoned, "because its caller went away");
    });
  }
  entry.plan.job.packages.empty() ? enqueue(entry) : await_packages(*admitted);
}

void Jobs::enqueue(Entry& entry) {
  services_.admission.enqueue(entry.ticket, entry.demand,
                              [this, &entry](Grant grant) { run(entry, std::move(grant)); });
}

void Jobs::run(Entry& entry, Grant grant) {
  entry.queue_time = Clock::now() - entry.queued_at;
  if (entry.stores_result && store_room(entry.caller.uid) == 0) {
    return finish(std::shared_ptr(jobs_.at(entry.id)),
                  {.status = Status::sandbox_error, .cause = kStoreIsFull}, std::nullopt);
  }
  Execution::Events events;
  events.opened = [this, &entry] { announce_session(entry); };
  events.started = [this, &entry](bool fresh) {
    entry.started_fresh = fresh;
    Json facts{{"start", fresh ? "fresh" : "warm"}};
    if (entry.plan.layer) facts["packages"] = entry.plan.layer->packages;
    services_.audit.record({"job.started", entry.id, entry.caller.to_json(), std::move(facts)});
    if (entry.streams_to) entry.streams_to->notify("job.started", {{"id", entry.id}});
  };
  if (entry.streams_to) {
    events.output = [&entry](const char* stream, std::string_view bytes) {
      entry.streams_to->notify("job.output",
                               {{"id", entry.id}, {"stream", stream}, {"content", to_content(bytes)}});
    };
  }
  events.audit = [this, &entry](const char* type, Json facts) {
    services_.audit.record({type, entry.id, entry.caller.to_json(), std::move(facts)});
  };
  events.wants_upload = [&entry](const std::optional<std::string>& path) {
    entry.uploads_from->notify("job.upload", {{"id", entry.id}, {"path", path ? Json(*path) : Json()}});
  };
  events.ended = [this, &entry](Outcome outcome, const std::optional<Refusal>& refusal) {
    finish(std::shared_ptr(jobs_.at(entry.id)), std::move(outcome), refusal);
  };
  const bool is_installer = !entry.layer_to_build.empty();
  const auto order_artifacts = [this, &entry, is_installer] {
    return ArtifactOrder{entry.plan.job.outputs, entry.plan.limits.whole(Limit::artifacts_mib) * kMiB,
                         is_installer ? UINT64_MAX : store_room(entry.caller.uid),
                         is_installer || entry.stores_result};
  };
  Execution::Means means{
      entry.pool, entry.demand, std::move(grant),
      is_installer ? services_.layers.draft_folder(entry.id) : services_.store.folder_of(entry.id),
      order_artifacts};
  entry.execution =
      std::make_unique<Execution>(services_, entry.id, entry.plan, std::move(means), std::move(events));
}

// From here on it outlives its connection, as a submitted job does.
void Jobs::announce_session(Entry& entry) const {
  entry.stores_result = true;
  entry.plan.job.files.clear();
  entry.uploads_from.reset();
  const auto opener = std::exchange(entry.opener, nullptr);
  opener->when_abandoned(nullptr);
  opener->answer({{"id", entry.id}, {"contract", entry.plan.contract(entry.started_fresh)}});
  entry.pool->dispose(nullptr, !is_closed_);
}

void Jobs::stop(const std::shared_ptr<Entry>& entry, const std::string& why) {
  if (entry->has_ended) return;
  if (entry->execution) return entry->execution->cancel(why);
  services_.admission.withdraw(entry->ticket, entry->demand);
  entry->queue_time = Clock::now() - entry->queued_at;
  finish(entry, {.status = Status::cancelled, .cause = why, .started_fresh = entry->plan.starts_fresh()},
         std::nullopt);
}

void Jobs::finish(const std::shared_ptr<Entry>& entry, Outcome outcome,
                  const std::optional<Refusal>& refusal) {
  entry->has_ended = true;
  outcome.usage.queue = entry->queue_time;
  ++finished_[std::string(name_of(outcome.status))];
  services_.audit.record({"job.finished", entry->id, entry->caller.to_json(), audit_facts(outcome)});

  if (!entry->layer_to_build.empty()) {
    services_.layers.finish(entry->layer_to_build, entry->id, entry->plan, outcome);
    return forget(*entry, false);
  }
  sessions_.erase(entry->id);
  if (const auto opener = std::exchange(entry->opener, nullptr)) {
    opener->refuse(refusal.value_or(Refusal{Reason::unavailable, verdict(entry->plan, outcome)}));
  }
  std::optional<StoredJob> stored;
  const auto closer = entry->closer.lock();
  const bool is_handed_over = closer && !closer->is_abandoned();
  if ((entry->stores_result && !is_handed_over) ||
      (!outcome.artifacts.empty() && !outcome.artifacts.front().content)) {
    const auto expires =
        std::chrono::system_clock::now() + from_seconds(entry->plan.policy->rules.retention.count());
    stored = StoredJob{entry->caller.uid, std::chrono::ceil<std::chrono::milliseconds>(expires), 0,
                       entry->summary("finished")};
    stored->summary["status"] = name_of(outcome.status);
    for (const Artifact& artifact : outcome.artifacts) stored->bytes += artifact.size + (4 * kKiB);
  }
  const bool has_spare_copy = is_handed_over && !stored && !outcome.artifacts.empty();
  const bool heavy = stored || has_spare_copy || outcome.is_heavy();
  auto write_out = [&id = entry->id, &plan = entry->plan, folder = services_.store.folder_of(entry->id),
                    outcome = std::move(outcome), stored, has_spare_copy]() mutable {
    if (has_spare_copy) folder.remove();
    std::string result = result_text(id, plan, outcome);
    if (stored) {
      stored->bytes += result.size() + (12 * kKiB);
      const auto committed = during("store a result", folder.commit(*stored, result));
      log::if_failed(committed);
      if (!committed) stored->unsaved_result = std::make_shared<std::string>(result);
    }
    return std::pair(std::move(result), std::move(stored));
  };
  const auto deliver = [this, entry, refusal](std::pair<std::string, std::optional<StoredJob>> written) {
    if (written.second) services_.store.add(entry->id, std::move(*written.second));
    if (entry->is_discarded) services_.store.remove(entry->id);
    answer(*entry, std::move(written.first), refusal);
    // Only now: the answer does not wait for the cell's end, and results cannot pile up ahead of the workers.
    forget(*entry, !is_closed_ && !refusal);
  };
  services_.loop.offload_if(heavy, entry->caller.uid, std::move(write_out), deliver);
}

void Jobs::forget(Entry& entry, bool wants_refill) {
  if (entry.execution) entry.pool->dispose(entry.execution->give_up_cell(), wants_refill);
  entry.execution.reset();
  jobs_.erase(entry.id);
}

void Jobs::answer(Entry& entry, std::string result, const std::optional<Refusal>& refusal) {
  const Result<> audited = services_.audit.catch_up();
  for (const auto& call : entry.waiters) {
    if (!audited) {
      call->refuse(audit_refusal(audited.error()));
    } else if (refusal && !entry.stores_result) {
      call->refuse(*refusal);
    } else {
      call->answer_text(call == entry.waiters.back() ? std::exchange(result, {}) : result);
    }
  }
}

std::shared_ptr<Jobs::Entry> Jobs::find(const Caller& caller, const std::string& id) const {
  const auto found = jobs_.find(id);
  const bool is_visible = found != jobs_.end() && found->second->layer_to_build.empty() &&
                          services_.catalog.may_see(caller, found->second->caller.uid);
  return is_visible ? found->second : nullptr;
}

bool Jobs::wait(const std::shared_ptr<Call>& call, const std::string& id) {
  const auto entry = find(call->caller(), id);
  if (!entry) return false;
  entry->waiters.push_back(call);
  call->when_abandoned([weak = std::weak_ptr(entry), waiter = std::weak_ptr(call)] {
    if (const auto waited_for = weak.lock()) std::erase(waited_for->waiters, waiter.lock());
  });
  return true;
}

bool Jobs::cancel(const std::shared_ptr<Call>& call, const std::string& id) {
  if (!wait(call, id)) return false;
  const auto entry = find(call->caller(), id);
  stop(entry, entry->caller.uid == call->caller().uid ? "by its caller" : "by an admin");
  return true;
}

bool Jobs::discard(const Caller& caller, const std::string& id) {
  const auto entry = find(caller, id);
  if (!entry) return false;
  entry->is_discarded = true;
  stop(entry, "and deleted");
  return true;
}

// Not by an admin: the audit log says whose job it is.
Checked<> Jobs::write(const Caller& caller, const std::string& id, UploadPiece piece) {
  const auto entry = find(caller, id);
  if (!entry || entry->caller.uid != caller.uid) {
    return refuse(Reason::not_found, "this caller has no unfinished job " + in_quotes(id), "/id");
  }
  JobInput* input = entry->execution ? entry->execution->input() : nullptr;
  if (input == nullptr) {
    return refuse(Reason::invalid_request, "the job has no cell yet; wait for its job.upload notification",
                  "/id");
  }
  return input->write(std::move(piece));
}

std::map<std::string, Json> Jobs::list(const Caller& caller, const std::string& after,
                                       std::size_t most) const {
  std::map<std::string, Json> listed;
  for (auto next = jobs_.upper_bound(after); next != jobs_.end() && listed.size() < most; ++next) {
    const Entry& entry = *next->second;
    if (!entry.layer_to_build.empty() || !services_.catalog.may_see(caller, entry.caller.uid)) continue;
    listed[entry.id] = entry.summary(entry.execution || entry.has_ended ? "running" : "queued");
  }
  return listed;
}

void Jobs::close(bool cancels_running) {
  constexpr const char* kWhy = "because the daemon shut down";
  is_closed_ = true;
  for (const auto& [id, entry] : std::map(jobs_)) {
    if (cancels_running || !entry->execution) stop(entry, kWhy);
    if (Session* session = entry->open_session(); session != nullptr && !session->is_busy()) {
      session->close(Status::cancelled, kWhy);
    }
  }
}

bool Jobs::is_quiet() const {
  return std::ranges::all_of(std::views::values(jobs_), [](const auto& entry) {
    return entry->open_session() != nullptr && !entry->open_session()->is_busy();
  });
}

}  // namespace sandboxd
