// sbx snapshot.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_snapshot() {
  CLI::App* group =
      app_.add_subcommand("snapshot", "Look after the files that --save-as and sbx build have kept")
          ->require_subcommand(1)
          ->footer("Examples:\n  sbx snapshot list\n  sbx snapshot rm my-project");
  add(*group, "list", "List the snapshots", {"sbx snapshot list"}, [this] {
    return list_snapshots(daemon_, json_);
  })->add_flag("--json", json_, "One JSON object a line");
  add(*group, "rm", "Remove snapshots. One with several names loses only the name that is given",
      {"sbx snapshot rm my-project"}, [this] { return remove_snapshots(daemon_, names_); })
      ->add_option("SNAPSHOT", names_, "A name or an id")
      ->type_name("")
      ->required();
  for (CLI::App* command : group->get_subcommands({})) add_daemon_options(*command, true);
}

}  // namespace sandboxd::cli
