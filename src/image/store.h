#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/sys/fd.h"
#include "contract/policy.h"
#include "image/manifest.h"
#include "wire/paths.h"

namespace sandboxd {

struct Image {
  std::string folder;
  Manifest manifest;
  std::vector<std::string> names;  // that lead to it now

  // Of a flat image.
  [[nodiscard]] std::string root() const { return folder + "/root"; }
};

// Is told of each step, for people.
using Announce = std::function<void(const std::string&)>;

// A folder of images: sha256-HEX/, and a link to one of those for each name. Each has manifest.json, and
// either root/ or links to layers: see LayerStore. Whoever uses or builds one of these folders holds it with
// hold_folder(), which keeps its files on disk even if the image is removed.
class ImageStore {
 public:
  struct Draft {
    std::string folder;
    Fd lock;
  };

  // Opens a path for reading, or else the link itself. find() and list() read through nothing else.
  using Opener = std::function<Result<Fd>(const std::string& path, bool is_link)>;

  explicit ImageStore(std::string folder);
  ImageStore(std::string folder, Opener open) : folder_(std::move(folder)), open_(std::move(open)) {}

  [[nodiscard]] const std::string& folder() const { return folder_; }
  // While it is held, no folder of an image or draft comes, goes or gains a layer.
  Result<Fd> lock() const;

  Result<Image> find(const ImageReference& reference) const;
  // Leaves out those whose manifest cannot be read, and adds why to `damaged`.
  Result<std::vector<Image>> list(std::vector<Error>* damaged = nullptr) const;
  // The images that have been removed, but whose files are still there.
  [[nodiscard]] std::vector<Image> list_removed() const;

  // A folder to build in, which the next build or removal clears away if it is never published.
  Result<Draft> start_draft() const;
  // Moves the draft's name to it in one step.
  Result<> publish(const Draft& draft, const Manifest& manifest) const;
  // By name, the image stays while it has another. Gives false if its files stay for running jobs or for
  // snapshots.
  Result<bool> remove(const ImageReference& reference) const;
  // Gives whether nothing was in use.
  bool clear_leftovers() const;

 private:
  using NamesByEntry = std::map<std::string, std::vector<std::string>>;

  Result<NamesByEntry> read_names() const;
  // Empty if the name leads nowhere.
  [[nodiscard]] std::string entry_named(const std::string& name) const;
  Result<Image> load(const std::string& entry) const;
  [[nodiscard]] bool has_snapshots_on(const std::string& entry) const;

  std::string folder_;
  Opener open_;
};

}  // namespace sandboxd
