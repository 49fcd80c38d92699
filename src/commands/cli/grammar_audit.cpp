// sbx audit and sbx stats.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_filter_options(CLI::App& command) {
  for (const auto& [flag, name, type, help] :
       {std::tuple{"--job", "job", "ID", "Of this job or session"},
        {"--caller", "caller", "USER", "Of this user, by name or uid"},
        {"--caller-name", "caller_name", "NAME", "Of the caller who has this name behind a gateway"},
        {"--since", "since", "TIME",
         "From this RFC 3339 time, UTC date, or span back from now such as 90m, 2h or 7d"},
        {"--until", "until", "TIME", "Before this one"},
        {"--policy", "policy", "NAME", "Of jobs under this policy"},
        {"--image", "image", "DIGEST", "Of jobs on this image; its first digits are enough"},
        {"--code-sha256", "code_sha256", "HASH",
         "Of jobs and calls with this code; its first digits are enough"},
        {"--status", "status", "STATUS", "The first and last of jobs that ended so, or were refused or lost"},
        {"--cause", "cause", "CAUSE",
         "The same by cause, such as wall_s, with sessions' calls that ended so"}}) {
    command.add_option(flag, audit_.filter[name], help)->type_name(type)->group("Which events");
  }
  command.add_option("--label", audit_.labels, "Of jobs with this label; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->group("Which events");
}

void CommandLine::add_audit() {
  CLI::App* audit = app_.add_subcommand("audit", "Read and verify the audit trail")
                        ->require_subcommand(1)
                        ->footer("Examples:\n  sbx audit tail -f\n  sudo sbx audit verify");
  CLI::App* tail = add(*audit, "tail", "Show the latest events that you may see",
                       {"sbx audit tail -n 50", "sbx audit tail -f --json"},
                       [this] { return tail_audit(daemon_, audit_); });
  tail->add_option("-n,--lines", audit_.count, "How many")
      ->check(CLI::Range(0, 1'000'000))
      ->capture_default_str();
  CLI::App* query =
      add(*audit, "query", "Show the events that match every option given",
          {"sbx audit query --caller 1000 --since 2h", "sbx audit query --status timeout --json",
           "sbx audit query --label run=nightly --cause memory_mib"},
          [this] { return query_audit(daemon_, audit_); });
  add_filter_options(*query);
  CLI::App* show = add(*audit, "show", "Show one job's events as a timeline", {"sbx audit show 35aa10b7"},
                       [this] { return show_timeline(daemon_, audit_); });
  show->add_option("ID", audit_.filter["job"], kIdHelp)->type_name("")->required();
  CLI::App* checkpoint =
      add(*audit, "checkpoint", "Sign the log so far, and print its head, to be kept off this host",
          {"sbx audit checkpoint >>heads.txt"}, [this] { return make_checkpoint(daemon_); });
  for (CLI::App* command : {tail, query}) {
    command->add_flag("-f,--follow", audit_.follows, "Go on showing new ones");
    command->add_flag("--json", audit_.json, "The lines of the log itself");
  }
  for (CLI::App* command : {query, show}) {
    command->add_option("--dir", audit_.folder, "Read this copy of a log, without a daemon")
        ->type_name("DIR");
  }
  query->get_option("--dir")->excludes("--follow");
  for (CLI::App* command : {tail, query, show, checkpoint}) add_daemon_options(*command, false);

  CLI::App* verify = add(*audit, "verify", "Name each line of a log that has been changed, removed or moved",
                         {"sudo sbx audit verify --key audit.pub", "sbx audit verify evidence --partial"},
                         [this] { return verify_audit(verify_); });
  verify->add_option("DIR", verify_.folder, "An audit folder, or one that holds it")
      ->type_name("")
      ->capture_default_str();
  verify->add_option("--key", verify_.key_files, "A public key that signs checkpoints; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  verify->add_option("--head", verify_.head, "An earlier head, which the log must still hold")
      ->type_name("SEQ:HASH");
  verify->add_flag("--partial", verify_.is_partial, "It is a part of a log, which may start anywhere");

  CLI::App* stats =
      add(app_, "stats", "Show the daemon's metrics", {"sbx stats", "sbx stats --prometheus >sandboxd.prom"},
          [this] { return show_stats(daemon_, prometheus_, json_); });
  stats->add_flag("--prometheus", prometheus_, "In Prometheus's text format");
  stats->add_flag("--json", json_, "As daemon.stats gives them")->excludes("--prometheus");
  add_daemon_options(*stats, false);
}

}  // namespace sandboxd::cli
