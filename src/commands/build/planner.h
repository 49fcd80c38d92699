#pragma once

#include <functional>
#include <set>
#include <variant>

#include "commands/build/dockerfile.h"
#include "contract/image_settings.h"

namespace sandboxd::build {

inline constexpr const char* kCopier = "/.sandboxd/copy";

// What a job can start from.
struct Base {
  std::string id;  // an image's digest, "scratch", or a snapshot's id
  bool is_snapshot = false;
  ImageSettings settings;
};

// An image or snapshot, or the index of a stage of the plan.
using Source = std::variant<Base, std::size_t>;

// An instruction that changes files, as the job that carries it out.
struct Step {
  enum class Kind : std::uint8_t {
    run,     // the Dockerfile's own command
    folder,  // the copier, without input
    copy,    // the copier, which gets the sources as an archive
    add,     // the same, and sources that are archives are unpacked
  };

  Origin origin;
  Kind kind = Kind::run;
  std::vector<std::string> argv;
  Variables variables;     // of a command: ENV and ARG
  std::string input;       // of a command
  ImageSettings settings;  // those in force after it

  std::vector<std::string> sources;  // clean paths from the root of the context, or of `from`
  std::vector<std::pair<std::string, std::string>> documents;  // further files, each a name and its content
  std::optional<Source> from;
};

struct Stage {
  Source base;
  std::vector<Step> steps;
  ImageSettings settings;  // at its end
};

struct BuildPlan {
  // Only those that the target needs, each after those that it uses. The target is the last.
  std::vector<Stage> stages;
  std::set<std::string> unused_arguments;
};

struct PlanOptions {
  Variables arguments;
  std::string target;  // or else the last stage
  // Gets what FROM or --from names, unless that is a stage.
  std::function<Result<Base>(const std::string& reference)> find_base;
};

// Replaces the variables, so that all that is wrong in the file shows before any step runs.
Result<BuildPlan> plan_build(const Dockerfile& file, const PlanOptions& options);

}  // namespace sandboxd::build
