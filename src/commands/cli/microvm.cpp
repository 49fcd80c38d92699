#include "image/microvm.h"

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

Result<std::vector<Image>> choose_images(const ImageStore& store, const std::vector<std::string>& names) {
  std::vector<Image> images;
  if (names.empty()) {
    images = TRY(store.list());
    std::erase_if(images, [](const Image& image) { return !suits_microvm(image); });
  }
  for (const std::string& name : names) {
    const auto reference = ImageReference::parse(name);
    if (!reference) return fail(in_quotes(name) + " is neither an image's name nor a whole sha256: digest");
    images.push_back(TRY(store.find(*reference)));
    if (!suits_microvm(images.back())) {
      return fail("image " + in_quotes(name) + " is for writable policies only, which a microVM cannot run");
    }
  }
  return images;
}

}  // namespace

Result<int> prepare_microvms(const std::string& folder, const std::vector<std::string>& names) {
  const ImageStore store(folder);
  const std::vector<Image> images = TRY(choose_images(store, names));
  if (::geteuid() != 0) return fail("preparing the microVM tier needs root; run it with sudo");
  TRY(prepare_microvm(store, images, [](const std::string& step) { complain(step); }));
  TRY(print(STDOUT_FILENO, TRY(read_file(folder + "/" + kMicrovmRuntimeFolder + "/versions"))));
  for (const Image& image : images) TRY(print_line(image.manifest.name + "@" + image.manifest.digest));
  return 0;
}

}  // namespace sandboxd::cli
