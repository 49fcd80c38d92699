#include "contract/verdict.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/codec/text.h"
#include "contract/hint.h"
#include "wire/frames.h"

namespace sandboxd {
namespace {

std::string advice(const Plan& plan, Limit limit) {
  const double ceiling = plan.policy->rules.ceilings.of(limit);
  const bool is_of_call = plan.job.role == Job::Role::call && limit == Limit::wall_s;
  const std::string field = (is_of_call ? "" : "limits.") + name_of(limit);
  if (plan.limits.of(limit) >= ceiling) {
    return " (" + field + ", which the policy lets no job raise further)";
  }
  return " (raise " + field + (plan.policy->rules.ceilings[limit] ? ", up to " + number_text(ceiling) : "") +
         ")";
}

std::string reached(const Plan& plan, Limit limit) {
  // In the order of Limit: the words before and after the amount.
  constexpr std::array<std::pair<const char*, const char*>, kAllLimits.size()> kWords{{
      {"was stopped after ", " s"},
      {"was stopped after ", " s of CPU time"},
      {"was killed for needing more than ", " MiB of memory"},
      {"was slowed to ", " CPUs"},
      {"could not have more than ", " processes and threads"},
      {"filled its ", " MiB of disk"},
      {"had its output cut to ", " KiB"},
      {"had files skipped past ", " MiB of artifacts"},
      {"needed more than ", " MiB of stack"},
  }};
  const auto& [before, after] = kWords.at(std::to_underlying(limit));
  const double amount = plan.limits.of(limit);
  if (amount == 1 && limit == Limit::cpus) return before + ("1 CPU" + advice(plan, limit));
  if (amount == 1 && limit == Limit::processes) return before + ("1 process or thread" + advice(plan, limit));
  return before + number_text(amount) + after + advice(plan, limit);
}

std::string reached_total(const Plan& plan) {
  const double ceiling = plan.policy->rules.ceilings.of(Limit::wall_s);
  return "was stopped after " + number_text(plan.total_s()) + " s in all (" +
         (plan.total_s() < ceiling ? "raise grading.total_s, up to " + number_text(ceiling)
                                   : "grading.total_s, which the policy lets no job raise further") +
         ")";
}

// The kernel says "No such file" of a program that is there, if what should run it is not.
std::string exec_trouble(int error_number, std::string_view head) {
  if (error_number == ENOEXEC) {
    return errno_text(ENOEXEC) +
           " (a script must start with #! and its interpreter, and a binary be for this CPU)";
  }
  if (error_number != ENOENT || head.empty()) return errno_text(error_number);
  if (!head.starts_with("#!")) return "it needs a dynamic loader that the image does not have";
  if (head.ends_with('\r')) {
    return "its #! line ends in a carriage return, as on Windows; save it with LF line endings, not CRLF";
  }
  return "the interpreter in its first line, " + in_quotes(head) + ", was not found";
}

// The bounds that no job or policy can raise.
std::string fixed_bounds_reached(const Outcome& outcome, bool has_room) {
  std::string words;
  if (outcome.has_too_many_displays) {
    words += "; it had displays skipped past the " + std::to_string(kMaxDisplays) +
             " that a result can hold (display fewer, or write them to a file)";
  }
  if (outcome.has_too_large_displays || !has_room) {
    words += "; it displayed more than a result can hold, which is at most " +
             std::to_string(kMaxDisplayMib) + " MiB (write it to a file)";
  }
  if (std::ranges::count(outcome.skipped, wire::kTooManyFiles, &Skipped::reason) > 0) {
    words += "; it had files skipped past the " + std::to_string(wire::kMaxArtifacts) +
             " that a result can list (narrow its outputs, or pack the files into an archive)";
  }
  return words;
}

// For the status `error`.
std::string failure(const Plan& plan, const Outcome& outcome) {
  if (outcome.ending.cause == Cause::python_missing) {
    const std::string& found = outcome.ending.detail;
    return "needs CPython 3.10 or later as python3 on its PATH to run code, and found " +
           (found.empty() ? "none" : printable(found)) + "; install one, or run a command instead";
  }
  if (outcome.ending.refusal && plan.environment) {
    return "could not start: " + outcome.ending.refusal->message;
  }
  if (plan.job.is_session()) {
    return "could not start its interpreter: " + printable(outcome.ending.detail);
  }
  if (outcome.exec_errno) {
    const bool is_of_build = outcome.ending.cause == Cause::build_failed;
    const auto& command = is_of_build ? plan.job.grading->build : plan.job.arguments;
    return "could not start " + in_quotes(command.front()) + ": " +
           exec_trouble(*outcome.exec_errno, outcome.ending.detail);
  }
  if (plan.job.grading && !outcome.ending.detail.empty()) return outcome.ending.detail;
  if (outcome.exception && outcome.is_state_kept) return "ended with an uncaught exception";
  return "exited with code " + std::to_string(outcome.exit_code.value_or(0)) +
         (outcome.exception ? " after an uncaught exception" : "");
}

std::string ending(const Plan& plan, const Outcome& outcome) {
  const int signal = outcome.signal.value_or(0);
  switch (outcome.ending.status) {
    case Status::ok: return "finished";
    case Status::error: return failure(plan, outcome);
    case Status::signaled:
      if (signal == SIGSEGV) {
        return "was ended by SIGSEGV (Segmentation fault), perhaps because it " +
               reached(plan, Limit::stack_mib);
      }
      return "was ended by " + signal_name(signal) +
             (::sigdescr_np(signal) != nullptr ? std::string(" (") + ::sigdescr_np(signal) + ")" : "");
    case Status::timeout:
      if (outcome.ending.cause == Cause::total_s) return reached_total(plan);
      return outcome.ending.cause == Cause::wall_s ? reached(plan, Limit::wall_s) : outcome.ending.detail;
    case Status::cpu_limit: return reached(plan, Limit::cpu_s);
    case Status::memory_limit: return reached(plan, Limit::memory_mib);
    case Status::cancelled: return "was cancelled " + outcome.ending.detail;
    case Status::sandbox_error:
      if (outcome.ending.cause == Cause::checker_failed) {
        return "has no verdict, since its checker did not load: " + printable(outcome.ending.detail);
      }
      return "could not be carried out by the sandbox: " + printable(outcome.ending.detail);
  }
  return {};
}

// What the ending of a job with cases is that of.
std::string subject_of_graded(const Plan& plan, const Outcome& outcome) {
  if (outcome.ending.cause == Cause::build_failed) return "The build ";
  const auto failed = std::ranges::find_if(outcome.cases, &CaseResult::has_failed);
  if (failed == outcome.cases.end() || failed->ending.cause != outcome.ending.cause) return "The job ";
  return std::to_string(std::ranges::count_if(outcome.cases, &CaseResult::has_passed)) + " of " +
         std::to_string(plan.job.grading->cases.size()) + " cases passed; in case " +
         std::to_string(failed - outcome.cases.begin() + 1) + " the program ";
}

std::string fate_of_files(const Plan& plan, const Outcome& outcome) {
  if (!outcome.unsaved.empty()) {
    return outcome.unsaved != outcome.ending.detail ? "; " + printable(outcome.unsaved) : "";
  }
  if (!plan.job.is_session() || outcome.ending.status == Status::ok || outcome.snapshot.empty()) return {};
  return R"(; its files are saved, so to go on, open a session with "from": )" + in_quotes(plan.job.save_as);
}

}  // namespace

std::string verdict(const Plan& plan, const Outcome& outcome, bool has_room) {
  std::string more;
  if (outcome.limits_hit.contains(Limit::memory_mib) && outcome.ending.status != Status::memory_limit) {
    more = "; a process " + reached(plan, Limit::memory_mib);
  }
  for (const Limit limit :
       {Limit::cpus, Limit::processes, Limit::disk_mib, Limit::output_kib, Limit::artifacts_mib}) {
    if (outcome.limits_hit.contains(limit)) more += "; it " + reached(plan, limit);
  }
  more += fixed_bounds_reached(outcome, has_room);
  for (const auto& [kind, words] :
       {std::pair{Denial::Kind::syscall, "; it made system calls that the sandbox refuses ("},
        {Denial::Kind::network, "; it was refused connections ("}}) {
    std::string names;
    for (const auto& [denial, count] : outcome.denials) {
      if (denial.kind == kind) names += (names.empty() ? "" : ", ") + denial.name;
    }
    if (!names.empty()) more += words + names + ")";
  }
  if (const auto hint = find_hint(plan, outcome)) more += "; " + hint->clause;
  more += fate_of_files(plan, outcome);
  if (outcome.is_state_kept == false && !outcome.is_session_over) {
    more += "; the session's interpreter was replaced, so its variables are gone, but its files are kept";
  }
  if (outcome.ending.status == Status::ok && more.empty()) return {};
  if (plan.job.grading) return subject_of_graded(plan, outcome) + ending(plan, outcome) + more + ".";
  constexpr std::array kSubjects{"The job ", "The session ", "The call "};
  return kSubjects.at(std::to_underlying(plan.job.role)) + ending(plan, outcome) + more + ".";
}

}  // namespace sandboxd
