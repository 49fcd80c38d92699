#include <span>
#include <sstream>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/command_line.h"
#include "commands/cli/short_ids.h"
#include "commands/common/daemon_options.h"
#include "commands/common/terminal.h"
#include "contract/field.h"

namespace sandboxd::cli {
namespace {

constexpr int kUsageError = 2;

// Those commands are programs of their own, since loading their libraries would slow every start of sbx.
const char* part_for(const std::vector<std::string>& words) {
  if (words.empty()) return nullptr;
  if (words.front() == "serve") return "gateway";
  if (words.front() == "build") return "builder";
  const auto is_nats = [](const std::string& word) {
    return word == "--nats" || word.starts_with("--nats=");
  };
  const bool is_of_fleet =
      words.front() == "worker" || (words.front() == "batch" && std::ranges::any_of(words, is_nats));
  return is_of_fleet ? "fleet" : nullptr;
}

int hand_over(const char* part, std::vector<std::string> words, int failure) {
  const auto prefix = install_prefix();
  if (prefix) words.insert(words.begin(), *prefix + "/libexec/sandboxd/" + part);
  complain(prefix ? sandboxd::execute(words).message : prefix.error().message);
  return failure;
}

// Or the next file or socket would get that number, and the output with it. Writing to stdout must still
// fail.
void plug_closed_outputs() {
  for (const auto& [fd, access] : {std::pair{STDOUT_FILENO, O_RDONLY}, {STDERR_FILENO, O_WRONLY}}) {
    if (::fcntl(fd, F_GETFD) >= 0) continue;
    Fd plug(::open("/dev/null", access));
    if (plug.get() == fd) {
      plug.release();
    } else if (plug) {
      ::dup2(plug.get(), fd);
    }
  }
}

// CLI11 would only say that a subcommand is required.
Result<> check_command(const CLI::App& parent, std::span<char*> words) {
  const std::vector<const CLI::App*> commands = parent.get_subcommands({});
  if (commands.empty() || words.empty() || *words.front() == '-') return {};
  Names names;
  for (const CLI::App* command : commands) {
    if (command->get_name() == words.front()) return check_command(*command, words.subspan(1));
    names.emplace_back(command->get_name());
  }
  return fail("there is no command " + in_quotes(words.front()) + "; " + suggestion(words.front(), names));
}

}  // namespace

CommandLine::CommandLine() {
  app_.set_version_flag("--version", SANDBOXD_VERSION);
  app_.require_subcommand(1);
  app_.footer(
      "Examples:\n  sbx run -c 'print(6 * 7)'\n  sudo sbx run --standalone job.json\n  sbx run --help");
}

void CommandLine::add_commands(std::string_view named) {
  // These start once for each job or step, and building the whole grammar would be much of their time.
  if (named == "run" || named == "exec") return add_run();
  if (named == "judge") return add_judge();
  if (named == "session") return add_session();
  add_run();
  add_judge();
  add_batch();
  add_job_commands();
  add_session();
  add_snapshot();
  add_volume();
  add_mcp();
  app_.add_subcommand("build", "Run a Dockerfile's steps in cells, and save a snapshot");
  app_.add_subcommand("serve", "Serve jobs over HTTP");
  app_.add_subcommand("worker", "Run a fleet's jobs from NATS JetStream");
  add_signing();
  add_approve();
  add_policy();
  add_audit();
  add_incident();
  add_image();
  CLI::App* command =
      add(app_, "doctor", "Check this host, and try a whole cell under each policy",
          {"sbx doctor", "sbx doctor --verify --policy judge"}, [this] { return doctor(daemon_, doctor_); });
  command->add_flag("--verify", doctor_.verifies, "Try each promise of the boundary, and show what was seen");
  CLI::Option* policy =
      command->add_option("--policy", doctor_.policy, "Try only this policy")->type_name("NAME");
  command->add_option("--image", doctor_.image, "Try it on this image, if the policy is writable")
      ->type_name("NAME")
      ->needs(policy);
  add_daemon_options(*command, true);
}

std::vector<std::string>* CommandLine::trailing_words(std::string_view first, std::string_view second) {
  if (first == "run" || first == "exec" || first == "check" || first == "sign") return &run_.job.words;
  if (first == "judge") return &judge_.job.words;
  if (first == "session" && second == "exec") return &session_.job.words;
  return first == "image" && second == "scan" ? &names_ : nullptr;
}

bool CommandLine::saves_into_nothing() const {
  const auto saves = [](const JobSource& job) {
    return job.environment.contains("save_as") || !job.volumes.empty();
  };
  return daemon_.standalone && daemon_.state_folder.empty() &&
         (saves(run_.job) || saves(judge_.job) || saves(session_.job));
}

Result<> CommandLine::complete_ids() {
  const auto complete = [this](IdKind kind, std::string& id) -> Result<> {
    id = TRY(whole_id(daemon_, kind, id));
    return {};
  };
  TRY(complete(IdKind::job, stored_.id));
  for (std::string& id : job_ids_) TRY(complete(IdKind::job, id));
  TRY(complete(IdKind::session, session_.id));
  TRY(complete(IdKind::approval, approve_.id));
  TRY(complete(IdKind::snapshot, snapshot_));
  for (std::string& id : snapshots_) TRY(complete(IdKind::snapshot, id));
  for (JobSource* job : {&run_.job, &judge_.job, &session_.job}) {
    if (job->environment.contains("from")) TRY(complete(IdKind::snapshot, job->environment["from"]));
  }
  if (audit_.filter.contains("job")) audit_.filter["job"] = TRY(whole_id_in_log(daemon_, audit_));
  return {};
}

Result<int> CommandLine::act() {
  if (saves_into_nothing()) {
    return fail("with --standalone, --save-as or --volume needs a --state-dir to keep the files in");
  }
  TRY(complete_ids());
  return action_();
}

int CommandLine::execute(int argc, char** argv) {
  plug_closed_outputs();
  const std::string_view first = argc > 1 ? argv[1] : "";
  const std::string_view second = argc > 2 ? argv[2] : "";
  const bool runs_code = first == "run" || first == "exec" || first == "judge" || first == "batch" ||
                         first == "shell" || first == "wait" ||
                         (first == "session" && (second == "run" || second == "exec" || second == "shell"));
  const int failure = runs_code ? kDidNotRun : 1;
  if (const char* part = part_for({argv + 1, argv + argc})) {
    return hand_over(part, {argv + 1, argv + argc}, failure);
  }
  // What follows "--" is the job's, whatever it looks like.
  const int own_count = static_cast<int>(std::find(argv, argv + argc, std::string_view("--")) - argv);
  std::vector<std::string>* words = trailing_words(first, second);
  try {
    add_commands(first);
    if (const Result<> known = check_command(app_, {argv + 1, argv + own_count}); !known) {
      complain(known.error().message);
      return std::max(failure, kUsageError);
    }
    app_.parse(words != nullptr ? own_count : argc, argv);
    if (words != nullptr && own_count < argc) words->insert(words->end(), argv + own_count + 1, argv + argc);
    const Result<int> done = act();
    if (!done) complain(done.error().message);
    return done.value_or(failure);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    if (app_.exit(error, help) != 0) return std::max(failure, kUsageError);
    const Result<> shown = print(STDOUT_FILENO, help.str());
    if (!shown) complain(shown.error().message);
    return shown ? 0 : failure;
  } catch (const std::exception& error) {
    complain(error.what());
    return failure;
  }
}

CLI::App* CommandLine::add(CLI::App& parent, const char* name, const char* summary,
                           std::initializer_list<const char*> examples, std::function<Result<int>()> action) {
  std::string footer = "Examples:";
  for (const char* example : examples) footer.append("\n  ").append(example);
  return parent.add_subcommand(name, summary)->footer(footer)->callback([this, action = std::move(action)] {
    action_ = action;
  });
}

void CommandLine::add_daemon_options(CLI::App& command, bool may_stand_alone) {
  cli::add_daemon_options(command, daemon_, may_stand_alone);
}

}  // namespace sandboxd::cli

int main(int argc, char** argv) { return sandboxd::cli::CommandLine().execute(argc, argv); }
