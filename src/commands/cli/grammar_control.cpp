// The commands with which an operator says who may run what.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_signing() {
  CLI::App* keygen = add(app_, "keygen", "Make a key pair, for signing jobs or the audit log",
                         {"sbx keygen ci", "sudo sbx keygen --store /etc/sandboxd/store"},
                         [this] { return make_key(name_, is_for_store_); });
  keygen->add_option("NAME", name_, "It writes NAME.key and NAME.pub")->type_name("")->required();
  keygen->add_flag("--store", is_for_store_, "Make only NAME.key, for encrypting stored results");
  add_job_options(*add(app_, "sign", "Print a job, with its files, as a signed envelope that can run once",
                       {"sbx sign --key ci.key job.json >signed.json", "sbx run signed.json"},
                       [this] { return sign(run_.job); }))
      ->required();
}

void CommandLine::add_approve() {
  CLI::App* command = add(app_, "approve", "Look at the jobs that wait for approval, and allow or deny them",
                          {"sbx approve", "sbx approve 35aa10b7 --deny --reason 'not this host'"},
                          [this] { return approve(daemon_, approve_); });
  CLI::Option* id = command->add_option("ID", approve_.id, "Only this job")->type_name("");
  CLI::Option* allow =
      command->add_option("--allow", approve_.allowed_sha256, "Allow it, by the hash that was shown with it")
          ->type_name("HASH")
          ->needs(id);
  command->add_flag("--deny", approve_.denies, "Deny it")->needs(id)->excludes(allow);
  command->add_option("--reason", approve_.reason, "For the audit log, and for the caller if it is denied")
      ->type_name("TEXT");
  command
      ->add_option("-o,--output-dir", approve_.artifact_folder,
                   "Save the artifacts that wait here, to look at them")
      ->type_name("DIR")
      ->needs(id);
  command->add_flag("--json", approve_.json, "One JSON object a line");
  add_daemon_options(*command, false);
}

void CommandLine::add_policy() {
  CLI::App* group = app_.add_subcommand("policy", "Look at policies")
                        ->require_subcommand(1)
                        ->footer("Examples:\n  sbx policy list");
  CLI::App* list = add(*group, "list", "List the policies in force that you may use", {"sbx policy list"},
                       [this] { return list_policies(daemon_, json_); });
  CLI::App* show = add(*group, "show", "Show a policy in force, with its defaults filled in",
                       {"sbx policy show judge"}, [this] { return show_policy(daemon_, name_, json_); });
  show->add_option("NAME", name_, "As sbx policy list shows it")->type_name("")->required();
  for (CLI::App* command : {list, show}) {
    command->add_flag("--json", json_, "As JSON");
    add_daemon_options(*command, true);
  }
  CLI::App* lint = add(*group, "lint", "Find errors and risks in policy files, before a reload",
                       {"sudo sbx policy lint", "sbx policy lint draft.json"},
                       [this] { return lint_policies(names_, file_); });
  lint->add_option("PATH", names_,
                   "Files or folders; by default the daemon's usual policies and configuration")
      ->type_name("");
  lint->add_option("--config", file_, "Also this configuration, and its keys")->type_name("FILE");

  CLI::App* reload =
      add(app_, "reload", "Have the daemon read its policies and configuration again (for admins)",
          {"sudo sbx reload"}, [this] { return reload_daemon(daemon_, admin_params_["reason"]); });
  reload->footer(reload->get_footer() + "\n\nIt exits with 1 if a file is wrong, and says which.");
  reload->add_option("--reason", admin_params_["reason"], "For the audit log")->type_name("TEXT");
  add_daemon_options(*reload, false);
}

void CommandLine::add_incident() {
  CLI::App* group =
      app_.add_subcommand("incident", "Stop jobs, and keep the evidence (for admins)")
          ->require_subcommand(1)
          ->footer("Examples:\n  sbx incident pause --reason 'under review'\n  sbx incident kill --all");
  const auto add_action = [&](const char* name, const char* summary, const char* example) {
    CLI::App* command = add(*group, name, summary, {example}, [this, name] {
      return call_admin_method(daemon_, std::string("admin.") + name, admin_params_, all_);
    });
    command->add_option("--reason", admin_params_["reason"], "For the audit log")->type_name("TEXT");
    return command;
  };
  add_action("pause", "Refuse new jobs and calls, and start none that is queued",
             "sbx incident pause --reason 'under review'");
  add_action("resume", "Take jobs again", "sbx incident resume");
  for (CLI::App* command :
       {add_action("block", "End and refuse all jobs on an image", "sbx incident block sha256:0edf11..."),
        add_action("unblock", "Take jobs on an image again", "sbx incident unblock python")}) {
    command->add_option("IMAGE", admin_params_["image"], "A digest, or a name that a policy uses")
        ->type_name("")
        ->required();
  }
  CLI::App* kill = add_action("kill", "End the jobs and sessions that match every option given",
                              "sbx incident kill --caller 1000 --policy agent");
  kill->add_option("--caller", admin_params_["caller"], "A user's name or uid")->type_name("USER");
  kill->add_option("--caller-name", admin_params_["caller_name"], "A name behind a gateway")
      ->type_name("NAME");
  kill->add_option("--policy", admin_params_["policy"], "A policy's name")->type_name("NAME");
  kill->add_option("--image", admin_params_["image"], "A digest, or a name that a policy uses")
      ->type_name("IMAGE");
  kill->add_option("--key", admin_params_["key"], "The name of the trusted key that signed them")
      ->type_name("NAME");
  kill->add_flag("--all", all_, "Every one");
  add(*group, "status", "Show what is stopped", {"sbx incident status"},
      [this] { return show_switches(daemon_); });
  CLI::App* evidence =
      add(*group, "export", "Write the events and stored results of a job or a period to a folder",
          {"sbx incident export evidence --job 35aa10b7", "sbx incident export evidence --since 2h"},
          [this] { return export_evidence(daemon_, audit_, file_); });
  evidence->add_option("DIR", file_, "A new folder")->type_name("")->required();
  add_filter_options(*evidence);
  for (CLI::App* command : group->get_subcommands({})) add_daemon_options(*command, false);
}

}  // namespace sandboxd::cli
