#pragma once

#include <string>

#include "image/layer_stack.h"
#include "image/omissions.h"

namespace sandboxd {

// Turns an archive that nobody trusts into layers and a manifest. Nothing of it runs here.
class Importer {
 public:
  Importer(LayerStack& stack, std::string draft, Announce announce)
      : stack_(stack), draft_(std::move(draft)), announce_(std::move(announce)) {}

  // Takes what `sbx image export` or `docker save` wrote, an OCI layout, or a plain root. Only for the first
  // is the manifest whole, with a digest that is yet to be checked. A flat export's files go to the draft's
  // root/.
  Result<Manifest> take_archive(const Fd& archive);
  // Adds the first of an image's layers, as far as they are stored, by their digests. Gives how many.
  Result<std::size_t> take_stored(const std::vector<std::string>& digests);
  // The folder of an OCI layout. It may lack the layers that take_stored() has added.
  Result<Manifest> take_layout(const Fd& layout);

  // What the archive had that a job will not find, as lines for people.
  [[nodiscard]] std::vector<std::string> omissions() const { return omissions_.lines(); }

 private:
  Result<bool> add_known(const std::string& hash);
  Result<> add_layer(const Fd& layer, const std::string& hash, std::size_t at, std::size_t count);
  Result<Manifest> take_export(const Fd& outer, const std::string& text);
  Result<> take_exported_layers(const Fd& outer, const std::vector<std::string>& ids);
  Result<Manifest> take_docker_save(const Fd& outer, const Json& images);
  Result<Manifest> adopt(const Json& config);

  LayerStack& stack_;
  std::string draft_;
  Announce announce_;
  std::vector<std::string> taken_;  // by take_stored()
  Omissions omissions_;
};

}  // namespace sandboxd
