#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "contract/classification.h"
#include "contract/grading.h"
#include "contract/image_settings.h"
#include "contract/job_files.h"
#include "contract/limits.h"
#include "contract/packages.h"

namespace sandboxd {

// What a caller asks for. It is well formed, but nothing in it is granted yet.
struct Job {
  // A session is a job with no code of its own. Each of its calls is a job too, in the session's cell. So is
  // each process of a job with cases: the program or its build, or the interpreter that takes the calls.
  enum class Role : std::uint8_t { job, session, call, test_program, test_calls };

  Role role = Role::job;
  bool is_command = false;
  bool installs = false;               // a session's pip may ask the installer
  std::vector<std::string> arguments;  // `argv`, or the `args` of code
  JobFiles files;                      // code is here, as main.py
  std::string input;
  bool uploads_input = false;
  std::shared_ptr<const Grading> grading;  // only with cases; worker threads read it
  std::vector<std::string> outputs;
  Variables variables;
  std::string policy;
  Limits limits;
  std::vector<std::string> datasets, volumes, secrets;
  std::size_t gpus = 0;
  std::vector<Requirement> packages;
  PackageForm package_form;
  Destinations network;
  std::map<std::string, std::string> labels;
  std::string image, from, user, folder;  // each may be empty
  bool wants_memory = true;               // of the snapshot that it starts from
  std::string save_as;
  std::shared_ptr<const ImageSettings> saved_settings;
  std::string code_sha256;
  Classification classification = Classification::internal;
  std::optional<Moment> deadline;
  std::string nonce;
  std::vector<std::string> signed_by;  // the ids of the keys whose signatures its envelope had

  [[nodiscard]] bool is_session() const { return role == Role::session; }
  [[nodiscard]] bool is_test() const { return role == Role::test_program || role == Role::test_calls; }
  [[nodiscard]] bool is_code(const std::string& path) const {
    return !is_command && !is_session() && path == "main.py";
  }
  [[nodiscard]] bool uploads_files() const;
  // What it takes to hold the job while it waits.
  [[nodiscard]] std::size_t size_bytes() const;
};

Checked<Job> parse_job(const Json& json, Job::Role role = Job::Role::job);
// The parts that a session's calls, and test cases, share with jobs.
Checked<std::vector<std::string>> parse_arguments(const Field& field);
Checked<> parse_argv(const Field& field, Job& job);
Checked<> parse_input(const Field& field, Job& job);
Checked<std::string> parse_content(const Field& field);
Checked<Variables> parse_variables(const Field& field);
Checked<std::string> parse_snapshot_name(const Field& field);

}  // namespace sandboxd
