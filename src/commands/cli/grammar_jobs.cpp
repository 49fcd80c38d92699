// The commands that run and look after jobs.

#include "commands/cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_policy_options(CLI::App& command, JobSource& job) {
  command.add_option("--policy", job.policy, "The policy to run under")->type_name("NAME");
  command.add_option("--limit", job.limits, "A limit, such as wall_s=60 or stack_mib=256; may be repeated")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  command
      .add_option("--network", job.network,
                  "What it may reach; a host alone means 80 and 443; may be repeated")
      ->type_name("HOST[:PORT]")
      ->allow_extra_args(false);
  command
      .add_option("--package", job.packages,
                  "A package that the policy allows, such as 'scipy>=1.11'; may be repeated")
      ->type_name("REQUIREMENT")
      ->allow_extra_args(false);
  command
      .add_option("--label", job.labels, "A label to find it by in sbx ps and the audit log; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command
      .add_option("--volume", job.volumes, "One of the policy's volumes, at /volumes/NAME; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--gpus", job.gpus, "How many of the policy's GPUs it gets")->type_name("N");
  add_environment_options(command, job);
}

void CommandLine::add_environment_options(CLI::App& command, JobSource& job) {
  const auto add_field = [&](const char* option, const char* field, const char* type, const char* summary) {
    const auto set = [&job, field](const std::string& value) { job.environment[field] = value; };
    return command.add_option_function<std::string>(option, set, summary)
        ->type_name(type)
        ->group("Under a writable policy");
  };
  CLI::Option* image =
      add_field("--image", "image", "NAME", "The image, by name, digest or registry reference");
  add_field("--from", "from", "SNAPSHOT", "Start from this snapshot")->excludes(image);
  add_field("--user", "user", "USER[:GROUP]", "Run as this user of the image, by name or number");
  add_field("--cwd", "cwd", "DIR", "The working folder, which is made if it is missing");
  add_field("--save-as", "save_as", "NAME", "Keep the files at the end, as a snapshot of this name");
}

void CommandLine::add_session_options(CLI::App& command, JobSource& job) {
  command.add_flag("--installs", job.installs, "Let pip install the policy's packages, with no network");
  command
      .add_flag("--no-memory", job.takes_only_files,
                "Take only that snapshot's files, not its variables and processes")
      ->group("Under a writable policy");
}

void CommandLine::add_code_option(CLI::App& command, JobSource& job) {
  command
      .add_option_function<std::string>(
          "-c", [&job](const std::string& code) { job.code = code; }, "Python source to run")
      ->type_name("CODE");
}

CLI::Option* CommandLine::add_job_options(CLI::App& command) {
  JobSource& job = run_.job;
  command
      .add_option("FILE", job.words,
                  "A job file, a Python script, or - for stdin; then the script's arguments")
      ->type_name("");
  add_code_option(command, job);
  return add_shared_job_options(command);
}

CLI::Option* CommandLine::add_shared_job_options(CLI::App& command) {
  JobSource& job = run_.job;
  add_policy_options(command, job);
  command.add_option("--stdin", job.input_file, "The job's stdin, or - for ours")->type_name("FILE");
  return add_key_options(command, job);
}

CLI::Option* CommandLine::add_key_options(CLI::App& command, JobSource& job) {
  CLI::Option* key =
      command.add_option("--key", job.key_file, "Sign the job with this private key")->type_name("FILE");
  command.add_option("--valid-s", job.valid_s, "How long the signature holds, unless the job has a deadline")
      ->type_name("N")
      ->check(CLI::Range(1, 7 * 86'400))
      ->capture_default_str()
      ->needs(key);
  return key;
}

void CommandLine::add_run() {
  CLI::App* command = add(
      app_, "run", "Run one job, stream its output, and exit as it did",
      {"sbx run job.json", "sbx run script.py -- --size 3", "echo 21 | sbx run -c 'print(2 * int(input()))'",
       "sbx run plot.py --policy data -o out", "sudo sbx run --standalone --json -c 'print(1)'",
       "sudo sbx run setup.json --policy environment --image debian --save-as ready"},
      [this] { return run(daemon_, run_); });
  add_job_options(*command);

  CLI::App* exec =
      add(app_, "exec", "Run one command as a job, and exit as it did",
          {"sbx exec -- uname -a", "sudo sbx exec --policy environment --from ready -- make test"}, [this] {
            run_.job.is_command = true;
            return run(daemon_, run_);
          });
  exec->add_option("COMMAND", run_.job.words, "The program and its arguments, after --")->type_name("");
  add_shared_job_options(*exec);

  for (CLI::App* each : {command, exec}) {
    each->footer(each->get_footer() +
                 "\n\nExit code: the job's own; 128 + N for signal N; 124 for a time limit; 137 for memory;\n"
                 "130 if cancelled; 125 if the job did not run. A job with cases exits as sbx judge does.");
    each->add_flag("--json", run_.json, "Print only the result");
    each->add_option("-o,--output-dir", run_.artifact_folder,
                     "Save the job's artifacts here; for a script or command, every file that it leaves")
        ->type_name("DIR");
    add_daemon_options(*each, true);
    each->add_flag("-d,--detach", run_.detaches, "Print the job's id, and leave it running; see sbx wait")
        ->excludes("--output-dir", "--standalone");
  }

  command =
      add(app_, "check", "Show the contract that a job would get, and advice on its code, without running it",
          {"sbx check job.json", "sbx check script.py --policy judge --strict"},
          [this] { return check_job(daemon_, run_, is_strict_); });
  command->add_flag("--json", run_.json, "As JSON, which a pipe or file always gets");
  command->add_flag("--strict", is_strict_, "Exit with 1 if there is any advice");
  add_job_options(*command);
  add_daemon_options(*command, true);
}

void CommandLine::add_judge() {
  CLI::App* command =
      add(app_, "judge", "Run a program on a folder of test cases, and print its verdicts",
          {"sbx judge solution.py tests", "sbx judge solution.py tests --limit cpu_s=2 --tolerance 1e-6",
           "sbx judge solution.cpp tests --build 'g++ -O2 solution.cpp' -- ./a.out"},
          [this] { return judge(daemon_, judge_); });
  command->footer(
      command->get_footer() +
      "\n\nThe policy is grading, unless one is named. Limits on time and output count for each case.\n"
      "Exit code: 0 if all passed. Otherwise, by the first failure: 124 for a time limit; 137 for\n"
      "memory; 1 for any other. With no verdict: 130 if cancelled, or else 125.");
  command->add_option("PROGRAM", judge_.program, "A Python script, or any file if a command follows --")
      ->type_name("")
      ->required();
  command->add_option("FOLDER", judge_.folder, "Holds each case as NAME.in, with NAME.ans or NAME.out")
      ->type_name("")
      ->required();
  CLI::Option* compare =
      command->add_option("--compare", judge_.compare, "lines (the default), exact, tokens or json")
          ->check(CLI::IsMember({"exact", "lines", "tokens", "json"}).description(""))
          ->type_name("HOW");
  CLI::Option* tolerance = command
                               ->add_option_function<double>(
                                   "--tolerance", [this](double number) { judge_.tolerance = number; },
                                   "Absolute or relative, for numbers; compares tokens unless told json")
                               ->type_name("N");
  command->add_option("--checker", judge_.checker, "Python that defines check(input, expected, output)")
      ->type_name("FILE")
      ->excludes(compare, tolerance);
  command->add_option("--build", judge_.build, "A shell command to run once, before the cases")
      ->type_name("COMMAND");
  command->add_flag("--stop-at-failure", judge_.stops_at_failure, "Skip the cases after the first failure");
  command->add_flag("--json", judge_.json, "Print only the result, with each case's name");
  add_policy_options(*command, judge_.job);
  add_key_options(*command, judge_.job);
  add_daemon_options(*command, true);
}

void CommandLine::add_batch() {
  CLI::App* command =
      add(app_, "batch", "Run a job for each line of a file, and print one result a line, in order",
          {"sbx batch jobs.jsonl > results.jsonl", "make-jobs | sbx batch - -j 4 --policy judge"},
          [this] { return batch(daemon_, batch_); });
  command->footer(command->get_footer() +
                  "\n\nA line that does not run gives {\"line\", \"error\"}, and the exit code 125.\n"
                  "A job that is cancelled, or that the sandbox fails, also gives that exit code.\n"
                  "To run the jobs on many hosts, see sbx batch --nats URL --help.");
  command->add_option("FILE", batch_.file, "JSON lines, or - for stdin")->type_name("")->required();
  command->add_option("-j,--jobs", batch_.in_flight, "How many to hand to the daemon at a time")
      ->check(CLI::Range(1, 100'000))
      ->capture_default_str();
  command->add_option("--policy", batch_.policy, "The policy for every job")->type_name("NAME");
  add_daemon_options(*command, true);
}

void CommandLine::add_job_commands() {
  CLI::App* ps = add(app_, "ps", "List queued and running jobs", {"sbx ps", "sbx ps --all --json"},
                     [this] { return list_jobs(daemon_, all_, json_); });
  ps->add_flag("-a,--all", all_, "Also finished jobs whose results are stored");
  ps->add_flag("--json", json_, "One JSON object a line");
  add_daemon_options(*ps, false);
  CLI::App* top =
      add(app_, "top", "Show what each job and session uses, the queue, and the budget",
          {"sbx top", "sbx top --json"}, [this] { return show_activity(daemon_, interval_s_, json_); });
  top->footer(top->get_footer() + "\n\nOn a terminal it redraws until Ctrl-C. Otherwise it prints once.");
  top->add_option("-n,--interval", interval_s_, "The time over which CPU use is measured")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 3600.0).description(""))
      ->capture_default_str();
  top->add_flag("--json", json_, "Print it once, as JSON");
  add_daemon_options(*top, false);

  CLI::App* wait = add(app_, "wait", "Wait for a job, print its output, and exit as it did",
                       {"id=$(sbx run --detach train.py)", "sbx wait $id -o out"},
                       [this] { return wait_for_job(daemon_, stored_); });
  CLI::App* logs = add(app_, "logs", "Show a stored result: the job's output, and how it ended",
                       {"sbx logs 35aa10b7", "sbx logs 35aa10b7 --json"},
                       [this] { return show_stored_result(daemon_, stored_); });
  for (CLI::App* command : {wait, logs}) {
    command->add_option("ID", stored_.id, kIdHelp)->type_name("")->required();
    command->add_flag("--json", stored_.json, "Print only the result");
    command->add_option("-o,--output-dir", stored_.artifact_folder, "Save its artifacts and displays here")
        ->type_name("DIR");
    add_daemon_options(*command, false);
  }

  CLI::App* cancel = add(app_, "cancel", "End queued or running jobs", {"sbx cancel 35aa10b7"},
                         [this] { return cancel_jobs(daemon_, job_ids_); });
  CLI::App* remove = add(app_, "delete", "End jobs, and remove their stored results and artifacts",
                         {"sbx delete 35aa10b7"}, [this] { return delete_jobs(daemon_, job_ids_); });
  for (CLI::App* command : {cancel, remove}) {
    command->add_option("ID", job_ids_, kIdHelp)->type_name("")->required();
    add_daemon_options(*command, false);
  }
}

}  // namespace sandboxd::cli
