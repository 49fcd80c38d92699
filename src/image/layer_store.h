#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/codec/json.h"
#include "image/store.h"

namespace sandboxd {

// `.layers/` in an image folder, which only root can enter. Each layer is a folder named by its id, the hash
// of what it holds, and stays while an image's folder or a draft has a link to it.
class LayerStore {
 public:
  // What came of unpacking one archive above certain layers, so that it need not be done again.
  struct Record {
    std::string top;  // the layer that was then the highest
    Json losses;      // from the unpacker's report
  };
  struct Pruned {
    std::uint64_t layers = 0, bytes = 0;
  };

  explicit LayerStore(ImageStore images) : images_(std::move(images)) {}
  static LayerStore beside(const Image& image);

  [[nodiscard]] std::string path_of(const std::string& id) const { return folder() + "/" + id; }
  // Keeps a layer for as long as the draft lasts. Gives false if it is not stored.
  Result<bool> hold(const std::string& id, const ImageStore::Draft& draft) const;
  // Moves a folder in, unless there is one already. The draft must have asked to hold it.
  Result<> add(const std::string& id, const std::string& from) const;
  // Gives the draft the links of an image, in place of those that held its layers.
  Result<> link(const Manifest& manifest, const ImageStore::Draft& draft) const;
  // Whether an image's links are those that its manifest lists.
  [[nodiscard]] static bool has_own_links(const Image& image);

  [[nodiscard]] std::optional<Record> recall(const std::string& key) const;
  Result<> remember(const std::string& key, const Record& record) const;

  // Removes the layers that nothing links to.
  Result<Pruned> prune() const;

 private:
  [[nodiscard]] std::string folder() const;
  // Gives their ids.
  Result<std::vector<std::string>> move_unused(const std::string& to) const;

  ImageStore images_;
};

}  // namespace sandboxd
