#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "image/layer_store.h"
#include "image/overlay.h"

namespace sandboxd {

// The layers of an image in the making. New ones stay in its draft until store(), so that a failure leaves
// nothing. Functions that unpack give the unpacker's losses.
class LayerStack {
 public:
  // It takes at most `max_bytes` of the disk, and never the last of that.
  static Result<LayerStack> start(const ImageStore& store, const ImageStore::Draft& draft,
                                  std::uint64_t max_bytes);

  // Into a new folder, which is no layer yet. `kind` is the unpacker's.
  Result<Json> unpack_apart(const Fd& archive, const std::string& folder, const char* kind = "plain");
  // Takes such a folder as the next layer, and gives its id.
  Result<std::string> add_folder(const std::string& folder);
  // Gives false if no layer with this id is stored.
  Result<bool> add_stored(const std::string& id);
  // Adds what the OCI layer with this hash gave before, above the same layers. Gives nothing if it is new.
  Result<std::optional<Json>> add_known(const std::string& hash);
  // An OCI layer. The caller has computed its hash.
  Result<Json> add_archive(const Fd& archive, const std::string& hash);
  // What `change` does, in a child whose root is these layers, becomes the next one.
  Result<> add_change(const std::function<Result<>()>& change);

  // The layers from now on are for read-only cells alone.
  void begin_read_only() { own_count_ = ids_.size(); }
  void drop_read_only() { ids_.resize(own_count_.value_or(ids_.size())); }
  // Keeps one of so many parts of the room on the disk, and gives its size.
  std::uint64_t divide_room(std::uint64_t parts) { return room_ /= parts; }

  // Of the layers so far, lowest first.
  [[nodiscard]] std::vector<std::string> paths() const;
  Result<LayerView> view() const;
  // For the caller's files too. It is gone after store().
  [[nodiscard]] std::string scratch() const { return draft_->folder + "/scratch"; }
  // Fills in the manifest's layers and size.
  Result<> describe(Manifest& manifest) const;
  // Makes the draft ready to publish.
  Result<> store(const Manifest& manifest) const;

 private:
  LayerStack(const ImageStore& store, const ImageStore::Draft& draft, Fd user_namespace, std::uint64_t room)
      : store_folder_(store.folder()),
        layers_(store),
        draft_(&draft),
        user_namespace_(std::move(user_namespace)),
        room_(room) {}

  // `enter` runs in the unpacker's process, and changes to the folder to unpack in.
  Result<Json> run_unpacker(const Fd& archive, const char* kind,
                            const std::function<Result<>(const Fd&)>& enter);
  Result<std::string> start_upper() const;
  Result<> enter_overlay(const std::string& upper, const Fd& user_namespace) const;
  Result<> add_unless_empty(const std::string& upper);
  Result<> push(const std::string& id);
  [[nodiscard]] std::string key_of(const std::string& hash) const;

  std::string store_folder_;
  LayerStore layers_;
  const ImageStore::Draft* draft_;
  Fd user_namespace_;
  std::uint64_t room_;
  std::vector<std::string> ids_;  // lowest first
  std::optional<std::size_t> own_count_;
  std::map<std::string, std::string> new_folders_;  // by id
  std::map<std::string, LayerStore::Record> new_records_;
};

}  // namespace sandboxd
