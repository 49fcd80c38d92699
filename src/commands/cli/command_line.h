#pragma once

#include <CLI/CLI.hpp>

#include "commands/cli/operator_commands.h"
#include "image/store.h"

namespace sandboxd::cli {

inline constexpr const char* kIdHelp = "A job's or session's id, or its first or last 6 or more digits";

// The grammar of sbx. Each subcommand sets what is to be done.
class CommandLine {
 public:
  CommandLine();
  int execute(int argc, char** argv);

 private:
  CLI::App* add(CLI::App& parent, const char* name, const char* summary,
                std::initializer_list<const char*> examples, std::function<Result<int>()> action);
  void add_daemon_options(CLI::App& command, bool may_stand_alone);
  static void add_policy_options(CLI::App& command, JobSource& job);
  static void add_environment_options(CLI::App& command, JobSource& job);
  static void add_session_options(CLI::App& command, JobSource& job);  // for those that open a session
  static void add_code_option(CLI::App& command, JobSource& job);
  // Each gives the option --key.
  static CLI::Option* add_key_options(CLI::App& command, JobSource& job);
  CLI::Option* add_job_options(CLI::App& command);
  CLI::Option* add_shared_job_options(CLI::App& command);  // all but the program

  // Where the words after "--" go. Null for a command that takes none.
  std::vector<std::string>* trailing_words(std::string_view first, std::string_view second);
  void add_commands(std::string_view named);
  [[nodiscard]] bool saves_into_nothing() const;
  Result<> complete_ids();
  Result<int> act();
  [[nodiscard]] Result<std::string> image_folder() const;
  void add_run();
  void add_judge();
  void add_batch();
  void add_job_commands();
  void add_session();
  void add_snapshot();
  void add_volume();
  void add_mcp();
  void add_signing();
  void add_approve();
  void add_policy();
  void add_incident();
  void add_audit();
  void add_filter_options(CLI::App& command);
  void add_image();

  CLI::App app_{"Runs untrusted Python through sandboxd.", "sbx"};
  std::function<Result<int>()> action_;
  DaemonOptions daemon_;
  RunOptions run_;
  JudgeOptions judge_;
  BatchOptions batch_;
  SessionOptions session_;
  StoredResultOptions stored_;
  AuditOptions audit_;
  VerifyOptions verify_;
  ApproveOptions approve_;
  std::map<std::string, std::string> admin_params_;
  DoctorOptions doctor_;
  ImportOptions import_;
  std::optional<uid_t> owner_;
  std::string owner_name_;
  std::size_t count_ = 1;
  double interval_s_ = 1;
  std::vector<std::string> names_, job_ids_, snapshots_;
  std::string name_, image_, file_, scanner_, policy_, snapshot_;
  std::string image_folder_, image_socket_;
  bool all_ = false, json_ = false, is_strict_ = false, prometheus_ = false, is_for_store_ = false;
  bool with_memory_ = false, without_memory_ = false;
};

}  // namespace sandboxd::cli
