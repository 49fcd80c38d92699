#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.h"

// Layers, mounted as one tree. They are given as paths of folders, lowest first. No other process of the host
// sees these mounts. `scratch` is a folder that only root can enter.
namespace sandboxd {

// In a child with a mount namespace of its own: changes to an overlay in which the root of `user_namespace`
// writes `upper`, with the ids on disk that it sees. All folders are beneath `store`.
Result<> enter_writable_overlay(const std::string& store, const std::vector<std::string>& layers,
                                const std::string& upper, const std::string& scratch,
                                const Fd& user_namespace);

// A read-only one, for this process and its children.
class LayerView {
 public:
  static Result<LayerView> mount(const std::vector<std::string>& layers, const std::string& scratch);

  LayerView(LayerView&& other) noexcept : root_(std::exchange(other.root_, {})) {}
  LayerView(const LayerView&) = delete;
  LayerView& operator=(const LayerView&) = delete;
  LayerView& operator=(LayerView&&) = delete;
  ~LayerView();

  [[nodiscard]] const std::string& root() const { return root_; }

 private:
  explicit LayerView(std::string root) : root_(std::move(root)) {}

  std::string root_;
};

}  // namespace sandboxd
