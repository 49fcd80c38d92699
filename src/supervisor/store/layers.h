#pragma once

#include <functional>
#include <map>
#include <memory>

#include "contract/outcome.h"
#include "supervisor/store/store.h"

namespace sandboxd {

// The cache of installed packages. A layer is a folder KEY/root that never changes, beside KEY/layer.json.
// One that a plan holds is never removed.
class Layers {
 public:
  using Waiter = std::function<void(Checked<std::shared_ptr<const Layer>> layer)>;

  // Takes up what an earlier daemon left.
  Layers(EventLoop& loop, Fd folder);

  void set_capacity(std::uint64_t bytes);
  // The same for the same packages from the same place on the same image.
  static std::string key_of(const Plan& plan);
  // Null if it is not built.
  std::shared_ptr<const Layer> find(const std::string& key);
  // The path of its archive. The layer's form must be wheels.
  [[nodiscard]] std::string archive_of(const Layer& layer) const {
    return path_of(layer.key + "/root/wheels.tar");
  }
  // Gives whether this is the first to wait, who must then have installer_of() run, and finish() called.
  bool await(const std::string& key, Waiter waiter);

  [[nodiscard]] Job installer_of(const Plan& plan, Budget budget) const;
  // Where that job's artifact goes.
  [[nodiscard]] JobFolder draft_folder(const std::string& id) const { return {folder_.get(), id}; }
  void finish(const std::string& key, const std::string& id, const Plan& installer, const Outcome& outcome);
  void give_up(const std::string& key, const Refusal& refusal) { tell(key, std::unexpected(refusal)); }

  [[nodiscard]] Json stats() const;

 private:
  struct Cached {
    std::shared_ptr<const Layer> layer;
    std::uint64_t last_use = 0;
  };

  [[nodiscard]] std::string path_of(const std::string& name) const;
  void add(Layer layer);
  void tell(const std::string& key, const Checked<std::shared_ptr<const Layer>>& layer);
  void trim();
  void discard(const std::string& name);

  EventLoop& loop_;
  Fd folder_;
  std::map<std::string, Cached> cached_;
  std::map<std::string, std::vector<Waiter>> waiting_;
  std::uint64_t capacity_ = UINT64_MAX, bytes_ = 0, uses_ = 0, builds_ = 0;
  Timer trim_timer_;
};

}  // namespace sandboxd
