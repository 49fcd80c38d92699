// sbx session and sbx shell.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_session() {
  CLI::App* group = app_.add_subcommand("session", "Work step by step in a sandbox that keeps its state")
                        ->require_subcommand(1)
                        ->footer(
                            "Examples:\n  id=$(sbx session open)\n  sbx session run $id -c 'x = 6 * 7'\n  "
                            "sbx session run $id -c x");
  CLI::App* open = add(*group, "open", "Open a session, and print its id",
                       {"sbx session open --policy data", "sbx session open job.json",
                        "sudo sbx session open --policy environment --from my-project --cwd /app"},
                       [this] { return open_session(daemon_, session_); });
  CLI::App* run = add(*group, "run", "Run Python in a session, and print its output and last value",
                      {"sbx session run $id -c 'x + 1'", "sbx session run $id plot.py -o charts"},
                      [this] { return run_in_session(daemon_, session_); });
  CLI::App* exec = add(*group, "exec", "Run a command in a session, and exit as it did",
                       {"sbx session exec $id --cwd repo -- pytest -q"},
                       [this] { return exec_in_session(daemon_, session_); });
  CLI::App* cp = add(*group, "cp", "Copy a file or folder into or out of a session",
                     {"sbx session cp sales.csv $id:", "sbx session cp $id:repo/fix.patch ."},
                     [this] { return copy(daemon_, names_.front(), names_.back(), session_.user); });
  cp->add_option("PATH", names_, "The source, then the destination; one is ID:PATH")
      ->type_name("")
      ->required()
      ->expected(2);
  CLI::App* forward =
      add(*group, "forward", "Make a server in a session reachable from this host, for your user alone",
          {"sbx session forward $id 8000", "sbx session forward $id 8080:80",
           "sbx session forward $id ./app.sock:80"},
          [this] { return forward_port(daemon_, session_.id, name_); });
  CLI::App* snapshot = add(*group, "snapshot", "Save a writable session's files, and print the snapshot's id",
                           {"sbx session snapshot $id --name prepared", "sbx session snapshot $id --memory"},
                           [this] { return snapshot_session(daemon_, session_.id, name_, with_memory_); });
  CLI::App* restore =
      add(*group, "restore", "Take a session back to a snapshot. Its present processes and variables end",
          {"sbx session restore $id prepared"},
          [this] { return restore_session(daemon_, session_.id, snapshot_, !without_memory_); });
  CLI::App* fork =
      add(*group, "fork",
          "Open new sessions with a session's files, and under gVisor its memory. Print their ids",
          {"sbx session fork $id -n 8"},
          [this] { return fork_session(daemon_, session_.id, count_, !without_memory_); });
  CLI::App* enter = add(*group, "shell", "Open a terminal in a session, which stays open when you leave",
                        {"sbx session shell $id", "sbx session shell $id --user root"},
                        [this] { return enter_session(daemon_, session_.id, session_.user); });
  add(*group, "list", "List the open sessions", {"sbx session list"}, [this] {
    return list_sessions(daemon_, json_);
  })->add_flag("--json", json_, "One JSON object a line");
  CLI::App* close =
      add(*group, "close", "End a session, and take its outputs", {"sbx session close $id -o out"},
          [this] { return close_session(daemon_, session_); });
  CLI::App* terminal = add(app_, "shell", "Open a terminal in a fresh sandbox",
                           {"sbx shell", "sbx shell --policy agent job.json"},
                           [this] { return shell(daemon_, session_.job); });
  add_daemon_options(*terminal, true);
  for (CLI::App* command : group->get_subcommands({})) add_daemon_options(*command, false);
  for (CLI::App* command : {open, terminal}) {
    command->add_option("FILE", session_.job.words, "A job file without code or argv")
        ->type_name("")
        ->expected(0, 1);
    add_policy_options(*command, session_.job);
    add_session_options(*command, session_.job);
  }
  for (CLI::App* command : {run, exec, enter, forward, snapshot, restore, fork, close}) {
    command->add_option("ID", session_.id, kIdHelp)->type_name("")->required();
  }
  snapshot->add_option("--name", name_, "Without a name, it expires")->type_name("NAME");
  snapshot->add_flag("--memory", with_memory_, "Save its variables and processes too, under gVisor");
  for (CLI::App* command : {restore, fork}) {
    command->add_flag("--no-memory", without_memory_, "Take only the files, not variables and processes");
  }
  restore->add_option("SNAPSHOT", snapshot_, "A name or an id")->type_name("")->required();
  fork->add_option("-n,--count", count_, "How many")
      ->type_name("N")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  forward->add_option("PORT", name_, "Or LOCAL:PORT, where LOCAL is a port, 0 for any, or a socket's path")
      ->type_name("")
      ->required();
  for (CLI::App* command : {exec, cp, enter}) {
    command->add_option("--user", session_.user, "Act as this user, if the policy allows it")
        ->type_name("USER[:GROUP]");
  }
  for (CLI::App* command : {open, run, exec, close}) {
    command->add_flag("--json", session_.json, "Print only the result");
  }
  for (CLI::App* command : {run, exec}) {
    command->add_option("--wall-s", session_.wall_s, "This call's limit on time")->type_name("N");
  }
  for (CLI::App* command : {run, close}) {
    command
        ->add_option(
            "-o,--output-dir", session_.artifact_folder,
            command == run ? "Save the displays and the value here" : "Save the session's outputs here")
        ->type_name("DIR");
  }
  run->add_option("FILE", session_.job.words, "A Python script, or - for stdin")
      ->type_name("")
      ->expected(0, 1);
  add_code_option(*run, session_.job);
  exec->add_option("COMMAND", session_.job.words, "After --, if it has options of its own")->type_name("");
  exec->add_option("--cwd", session_.working_folder, "Its working folder")->type_name("DIR");
  exec->add_option("--env", session_.variables, "A variable; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

}  // namespace sandboxd::cli
