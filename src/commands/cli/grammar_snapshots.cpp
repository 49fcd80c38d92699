// sbx snapshot and sbx volume.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_snapshot() {
  CLI::App* group = app_.add_subcommand("snapshot", "Look after the saved files of jobs, sessions and builds")
                        ->require_subcommand(1)
                        ->footer("Examples:\n  sbx snapshot list\n  sbx snapshot rm my-project");
  add(*group, "list", "List the snapshots", {"sbx snapshot list"}, [this] {
    return list_snapshots(daemon_, json_);
  })->add_flag("--json", json_, "One JSON object a line");
  add(*group, "rm", "Remove snapshots. One with several names loses only the name that is given",
      {"sbx snapshot rm my-project"}, [this] { return remove_snapshots(daemon_, snapshots_); })
      ->add_option("SNAPSHOT", snapshots_, "A name or an id")
      ->type_name("")
      ->required();
  CLI::App* to_file = add(*group, "export", "Write a snapshot and its image as an OCI archive",
                          {"sbx snapshot export my-project my-project.tar"},
                          [this] { return export_snapshot(daemon_, snapshot_, file_, policy_); });
  to_file->add_option("SNAPSHOT", snapshot_, "A name or an id")->type_name("")->required();
  to_file->add_option("FILE", file_, "The archive")->type_name("")->required();
  to_file->add_option("--policy", policy_, "Read it under this policy, not its own")->type_name("NAME");
  for (CLI::App* command : group->get_subcommands({})) add_daemon_options(*command, true);
}

void CommandLine::add_volume() {
  CLI::App* group = app_.add_subcommand("volume", "Look after the storage that jobs keep in /volumes")
                        ->require_subcommand(1)
                        ->footer("Examples:\n  sbx volume list\n  sbx volume rm notes --policy agent");
  add(*group, "list", "List the volumes that have been used", {"sbx volume list"}, [this] {
    return list_volumes(daemon_, json_);
  })->add_flag("--json", json_, "One JSON object a line");
  CLI::App* remove =
      add(*group, "rm", "Remove a volume's files. The next job that asks for it gets an empty one",
          {"sbx volume rm notes --policy agent"},
          [this] { return remove_volume(daemon_, policy_, name_, owner_, owner_name_); });
  remove->add_option("VOLUME", name_, "Its name")->type_name("")->required();
  remove->add_option("--policy", policy_, "The policy that has it [default]")->type_name("NAME");
  remove->add_option("--uid", owner_, "For an admin: the caller whose it is")->type_name("UID");
  remove->add_option("--caller-name", owner_name_, "And its name behind a gateway")->type_name("NAME");
  for (CLI::App* command : group->get_subcommands({})) add_daemon_options(*command, true);
}

}  // namespace sandboxd::cli
