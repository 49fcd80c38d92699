#pragma once

#include "clients/cpp/upload.h"
#include "commands/build/planner.h"
#include "inside/copier/selection.h"

namespace sandboxd::build {

// The folder that a build copies from, and its Dockerfile.
struct Context {
  copier::Tree tree;  // without what is ignored
  std::string dockerfile_name, dockerfile;

  // Without a `dockerfile_path` it is the folder's own. "-" is stdin.
  static Result<Context> open(const std::string& folder, const std::string& dockerfile_path);
};

// What one COPY or ADD takes from the context and from its here-documents.
class Payload {
 public:
  static Result<Payload> select(const Context& context, const Step& step);

  // Covers names, modes and contents. Times are left out, so that a new checkout finds the cache.
  Result<std::string> hash() const;
  // As a tar archive, which is written while it is read. The payload must outlive it.
  Result<UploadSource> stream() const;

 private:
  Payload(const copier::Tree& tree, const Step& step, std::vector<copier::Item> items)
      : tree_(&tree), step_(&step), items_(std::move(items)) {}
  Result<> pack(int fd) const;

  const copier::Tree* tree_;
  const Step* step_;
  std::vector<copier::Item> items_;
};

}  // namespace sandboxd::build
