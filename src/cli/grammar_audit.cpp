// sbx audit.

#include "cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_audit() {
  CLI::App* audit = app_.add_subcommand("audit", "Read the audit trail")
                        ->require_subcommand(1)
                        ->footer("Examples:\n  sbx audit tail -f");
  CLI::App* tail = add(*audit, "tail", "Show the latest events that you may see",
                       {"sbx audit tail -n 50", "sbx audit tail -f --json"},
                       [this] { return tail_audit(daemon_, tail_); });
  tail->add_option("-n,--lines", tail_.count, "How many")
      ->check(CLI::Range(0, 1'000'000))
      ->capture_default_str();
  tail->add_flag("-f,--follow", tail_.follows, "Go on showing new ones");
  tail->add_flag("--json", tail_.json, "The lines of the log itself");
  add_daemon_options(*tail, false);
}

}  // namespace sandboxd::cli
