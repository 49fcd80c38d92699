#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd::build {

enum class Keyword : std::uint8_t { from, run, copy, add, env, arg, workdir, user, shell, cmd, entrypoint };

struct HereDocument {
  std::string marker;  // as written in the instruction, such as <<-"EOF"
  std::string name;
  std::string content;
  std::string lines;  // as written, with the one that ends it
  bool is_quoted = false;
};

// Where an instruction is, for messages.
struct Origin {
  std::size_t line = 0;
  std::string text;

  [[nodiscard]] std::string place() const { return "line " + std::to_string(line); }
};

// Its variables are not yet replaced.
struct Instruction {
  Origin origin;
  Keyword keyword = Keyword::from;
  std::map<std::string, std::string> flags;  // without their "--"
  std::string arguments;
  std::optional<std::vector<std::string>> list;  // if the arguments are in JSON form
  std::vector<HereDocument> documents;
};

struct Dockerfile {
  char escape = '\\';
  std::vector<Instruction> instructions;
  std::vector<Origin> skipped;
};

// Refuses all that cannot be built, with a message that starts with its line. Instructions that only describe
// an image are refused too, unless it `skips_metadata`.
Result<Dockerfile> parse_dockerfile(std::string_view text, bool skips_metadata);

}  // namespace sandboxd::build
