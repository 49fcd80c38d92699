#include <CLI/CLI.hpp>
#include <filesystem>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "image/store.h"

namespace sandboxd::cli {
namespace {

constexpr int kUsageError = 2;

// The grammar of sbx. Each subcommand sets what is to be done.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", SANDBOXD_VERSION);
    app_.require_subcommand(1);
    app_.footer(
        "Examples:\n  sbx run -c 'print(6 * 7)'\n  sudo sbx run --standalone job.json\n  sbx run --help");
    add_run();
    add_batch();
    add_job_commands();
    add_session();
    add_audit();
    add_image();
    CLI::App* command = add(app_, "doctor", "Check this host, and try a whole cell under each policy",
                            {"sbx doctor", "sbx doctor --verify --policy judge"},
                            [this] { return doctor(daemon_, doctor_); });
    command->add_flag("--verify", doctor_.verifies,
                      "Try each promise of the boundary, and show what was seen");
    command->add_option("--policy", doctor_.policy, "Try only this policy")->type_name("NAME");
    add_daemon_options(*command, true);
  }

  int execute(int argc, char** argv) {
    const std::string_view first = argc > 1 ? argv[1] : "";
    const std::string_view second = argc > 2 && first == "session" ? argv[2] : "";
    const bool runs_code =
        first == "run" || first == "batch" || first == "shell" || second == "run" || second == "exec";
    const int failure = runs_code ? kDidNotRun : 1;
    // What follows "--" is the job's, whatever it looks like.
    const int own_count = static_cast<int>(std::find(argv, argv + argc, std::string_view("--")) - argv);
    const bool takes_arguments = first == "run" || first == "check" || second == "exec" ||
                                 (argc > 2 && first == "image" && std::string_view(argv[2]) == "scan");
    try {
      app_.parse(takes_arguments ? own_count : argc, argv);
      if (takes_arguments && own_count < argc) {
        std::vector<std::string>& words =
            first == "image" ? names_ : (second.empty() ? run_.job : session_.job).words;
        words.insert(words.end(), argv + own_count + 1, argv + argc);
      }
      const Result<int> done = action_();
      if (!done) complain(done.error().message);
      return done.value_or(failure);
    } catch (const CLI::ParseError& error) {
      if (app_.exit(error) == 0) return 0;
      return std::max(failure, kUsageError);
    } catch (const std::exception& error) {
      complain(error.what());
      return failure;
    }
  }

 private:
  CLI::App* add(CLI::App& parent, const char* name, const char* summary,
                std::initializer_list<const char*> examples, std::function<Result<int>()> action) {
    std::string footer = "Examples:";
    for (const char* example : examples) footer.append("\n  ").append(example);
    return parent.add_subcommand(name, summary)->footer(footer)->callback([this, action = std::move(action)] {
      action_ = action;
    });
  }

  void add_daemon_options(CLI::App& command, bool may_stand_alone) {
    command.add_option("--socket", daemon_.socket, "The daemon's socket, also set by $SANDBOXD_SOCKET")
        ->type_name("PATH")
        ->capture_default_str();
    if (!may_stand_alone) return;
    constexpr const char* kGroup = "Without a daemon";
    command
        .add_flag("--standalone", daemon_.standalone, "Start a private daemon for this command (needs root)")
        ->group(kGroup);
    command.add_option("--image-dir", daemon_.image_folder, "Its images")->type_name("DIR")->group(kGroup);
    command.add_option("--policy-dir", daemon_.policy_folder, "Its policies")
        ->type_name("DIR")
        ->group(kGroup);
    command
        .add_option("--state-dir", daemon_.state_folder,
                    "Where it keeps its audit log, which is otherwise thrown away")
        ->type_name("DIR")
        ->group(kGroup);
    command.add_option("--config", daemon_.config_file, "Its configuration")
        ->type_name("FILE")
        ->group(kGroup);
  }

  static void add_policy_options(CLI::App& command, JobSource& job) {
    command.add_option("--policy", job.policy, "The policy to run under")->type_name("NAME");
    command.add_option("--limit", job.limits, "A limit, such as wall_s=60; may be repeated")
        ->type_name("NAME=N")
        ->allow_extra_args(false);
  }

  static void add_code_option(CLI::App& command, JobSource& job) {
    command
        .add_option_function<std::string>(
            "-c", [&job](const std::string& code) { job.code = code; }, "Python source to run")
        ->type_name("CODE");
  }

  void add_job_options(CLI::App& command) {
    JobSource& job = run_.job;
    command
        .add_option("FILE", job.words,
                    "A job file, a Python script, or - for stdin; then the script's arguments")
        ->type_name("");
    add_code_option(command, job);
    add_policy_options(command, job);
    command.add_option("--stdin", job.input_file, "The job's stdin, or - for ours")->type_name("FILE");
    add_daemon_options(command, true);
  }

  void add_run() {
    CLI::App* command =
        add(app_, "run", "Run one job, stream its output, and exit as it did",
            {"sbx run job.json", "sbx run script.py -- --size 3",
             "echo 21 | sbx run -c 'print(2 * int(input()))'", "sbx run plot.py --policy data -o out",
             "sudo sbx run --standalone --json -c 'print(1)'"},
            [this] { return run(daemon_, run_); });
    command->footer(
        command->get_footer() +
        "\n\nExit code: the job's own; 128 + N for signal N; 124 for a time limit; 137 for memory;\n"
        "130 if cancelled; 125 if the job did not run.");
    command->add_flag("--json", run_.json, "Print only the result");
    command
        ->add_option("-o,--output-dir", run_.artifact_folder,
                     "Save the job's artifacts here; for a script, every file that it leaves")
        ->type_name("DIR");
    add_job_options(*command);
    add_job_options(*add(app_, "check", "Show the contract that a job would get, without running it",
                         {"sbx check job.json", "sbx check script.py --policy judge"},
                         [this] { return check_job(daemon_, run_.job); }));
  }

  void add_batch() {
    CLI::App* command =
        add(app_, "batch", "Run a job for each line of a file, and print one result a line, in order",
            {"sbx batch jobs.jsonl > results.jsonl", "make-jobs | sbx batch - -j 4 --policy judge"},
            [this] { return batch(daemon_, batch_); });
    command->footer(command->get_footer() +
                    "\n\nA line that does not run gives {\"line\", \"error\"}, and the exit code 125.");
    command->add_option("FILE", batch_.file, "JSON lines, or - for stdin")->type_name("")->required();
    command->add_option("-j,--jobs", batch_.in_flight, "How many to hand to the daemon at a time")
        ->check(CLI::Range(1, 100'000))
        ->capture_default_str();
    command->add_option("--policy", batch_.policy, "The policy for every job")->type_name("NAME");
    add_daemon_options(*command, true);
  }

  void add_job_commands() {
    CLI::App* ps = add(app_, "ps", "List queued and running jobs", {"sbx ps", "sbx ps --all --json"},
                       [this] { return list_jobs(daemon_, all_, json_); });
    ps->add_flag("-a,--all", all_, "Also finished jobs whose results are stored");
    ps->add_flag("--json", json_, "One JSON object a line");
    add_daemon_options(*ps, false);
    CLI::App* cancel = add(app_, "cancel", "End queued or running jobs", {"sbx cancel job_065ab1c2d3e4f5..."},
                           [this] { return cancel_jobs(daemon_, names_); });
    CLI::App* remove =
        add(app_, "delete", "End jobs, and remove their stored results and artifacts",
            {"sbx delete job_065ab1c2d3e4f5..."}, [this] { return delete_jobs(daemon_, names_); });
    for (CLI::App* command : {cancel, remove}) {
      command->add_option("ID", names_, "As sbx ps shows it")->type_name("")->required();
      add_daemon_options(*command, false);
    }
  }

  void add_session() {
    CLI::App* group = app_.add_subcommand("session", "Work step by step in a sandbox that keeps its state")
                          ->require_subcommand(1)
                          ->footer(
                              "Examples:\n  id=$(sbx session open)\n  sbx session run $id -c 'x = 6 * 7'\n  "
                              "sbx session run $id -c x");
    CLI::App* open = add(*group, "open", "Open a session, and print its id",
                         {"sbx session open --policy data", "sbx session open job.json"},
                         [this] { return open_session(daemon_, session_); });
    CLI::App* run = add(*group, "run", "Run Python in a session, and print its output and last value",
                        {"sbx session run $id -c 'x + 1'", "sbx session run $id plot.py -o charts"},
                        [this] { return run_in_session(daemon_, session_); });
    CLI::App* exec = add(*group, "exec", "Run a command in a session, and exit as it did",
                         {"sbx session exec $id --cwd repo -- pytest -q"},
                         [this] { return exec_in_session(daemon_, session_); });
    CLI::App* cp = add(*group, "cp", "Copy a file or folder into or out of a session",
                       {"sbx session cp sales.csv $id:", "sbx session cp $id:repo/fix.patch ."},
                       [this] { return copy(daemon_, names_.front(), names_.back()); });
    cp->add_option("PATH", names_, "The source, then the destination; one is ID:PATH")
        ->type_name("")
        ->required()
        ->expected(2);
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
    }
    for (CLI::App* command : {run, exec, close}) {
      command->add_option("ID", session_.id, "As sbx session open printed it")->type_name("")->required();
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

  void add_audit() {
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

  void add_image() {
    CLI::App* image = app_.add_subcommand("image", "Build and look after images")->require_subcommand(1);
    image->footer("Examples:\n  sudo sbx image build python\n  sbx image list");
    const auto folder = [this] { return std::filesystem::absolute(image_folder_).string(); };
    add(*image, "build", "Build images from recipes",
        {"sudo sbx image build python data", "sudo sbx image build ./mine.json"},
        [=, this] { return build_images(folder(), names_); })
        ->add_option("RECIPE", names_, "A recipe's name or file")
        ->type_name("")
        ->required();
    CLI::App* import =
        add(*image, "import", "Import an export, a docker save or OCI archive, or a root tarball",
            {"docker save python:3.13-slim | sudo sbx image import - --name slim",
             "sudo sbx image import data.tar"},
            [=, this] { return import_image(folder(), import_); });
    import->add_option("FILE", import_.file, "A tar archive, compressed or not, or - for stdin")
        ->type_name("")
        ->required();
    import->add_option("--name", import_.name, "By default, that of an export, or else the file's")
        ->type_name("NAME");
    import->add_option("--max-mib", import_.most_mib, "The most that it may unpack to")
        ->type_name("N")
        ->check(CLI::Range(1, 1'000'000'000))
        ->capture_default_str();
    CLI::App* pack = add(*image, "export", "Write an archive from which another host gets the same digest",
                         {"sudo sbx image export data data.tar.gz"},
                         [=, this] { return export_image(folder(), image_, file_); });
    CLI::App* lock = add(*image, "lock", "Print the recipe that gives an image's very packages again",
                         {"sbx image lock mine >mine.lock", "sudo sbx image build mine.lock"},
                         [=, this] { return print_lock(folder(), image_); });
    CLI::App* bill =
        add(*image, "sbom", "Print an image's packages as CycloneDX", {"sbx image sbom data >data.cdx.json"},
            [=, this] { return print_bill(folder(), image_); });
    CLI::App* scan =
        add(*image, "scan", "Hand an image's packages to a vulnerability scanner, and exit as that does",
            {"sbx image scan data", "sbx image scan data --scanner grype -- --fail-on high"},
            [=, this] { return scan_image(folder(), image_, scanner_, names_); });
    for (CLI::App* command : {pack, lock, bill, scan}) {
      command->add_option("IMAGE", image_, "A name or digest")->type_name("")->required();
    }
    pack->add_option("FILE", file_, "Compressed if it ends in .gz, .xz or .zst")->type_name("")->required();
    scan->add_option("OPTION", names_, "After --, for the scanner")->type_name("");
    scan->add_option("--scanner", scanner_, "By default, the first that is installed")
        ->check(CLI::IsMember({"grype", "trivy", "osv-scanner"}));
    add(*image, "list", "List the built images", {"sbx image list"}, [=, this] {
      return list_images(folder(), json_);
    })->add_flag("--json", json_, "One JSON object a line");
    add(*image, "inspect", "Show an image's manifest", {"sbx image inspect data"},
        [=, this] { return inspect_image(folder(), names_.front()); })
        ->add_option("IMAGE", names_, "A name or digest")
        ->type_name("")
        ->required()
        ->expected(1);
    add(*image, "verify", "Check images against their digests",
        {"sbx image verify", "sbx image verify python"},
        [=, this] { return verify_images(folder(), names_); })
        ->add_option("IMAGE", names_, "Names or digests; by default, all")
        ->type_name("");
    add(*image, "rm", "Remove images", {"sudo sbx image rm data"},
        [=, this] { return remove_images(folder(), names_); })
        ->add_option("IMAGE", names_, "Names or digests")
        ->type_name("")
        ->required();
    for (CLI::App* command : image->get_subcommands({})) {
      command->add_option("--image-dir", image_folder_, "Where images are kept")
          ->type_name("DIR")
          ->capture_default_str();
    }
  }

  CLI::App app_{"Runs untrusted Python through sandboxd.", "sbx"};
  std::function<Result<int>()> action_;
  DaemonOptions daemon_;
  RunOptions run_;
  BatchOptions batch_;
  SessionOptions session_;
  TailOptions tail_;
  DoctorOptions doctor_;
  ImportOptions import_;
  std::vector<std::string> names_;
  std::string image_, file_, scanner_;
  std::string image_folder_ = kDefaultImageFolder;
  bool all_ = false, json_ = false;
};

}  // namespace
}  // namespace sandboxd::cli

int main(int argc, char** argv) { return sandboxd::cli::CommandLine().execute(argc, argv); }
