#include <sys/prctl.h>

#include "base/sys/files.h"
#include "confine/self.h"
#include "loader/catalog_builder.h"
#include "loader/launcher_link.h"

namespace sandboxd::loader {
namespace {

Result<> load(const std::vector<std::string>& arguments) {
  using Kind = wire::LoaderReport::Kind;
  if (arguments.size() != 8) return fail("only sandboxd starts this program");
  TRY(confine_loader());

  // The file may have been read before, by a loader that then failed.
  TRY(check(::lseek(wire::kLoaderStateFd, 0, SEEK_SET), "rewind the last loader's state"));
  const std::string state = TRY(read_all(wire::kLoaderStateFd));
  // The rest of the memory is for the host, the templates and the daemon.
  const Budget host{std::stod(arguments[6]), std::stoull(arguments[7]) * 4 / 5};
  CatalogBuilder builder({arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]}, host, state);

  if (arguments[0] == "files") {
    const Result<> read = builder.read_files();
    if (state.empty()) {
      TRY(read);  // at the start there is nothing to fall back on
    } else {
      read ? log(Kind::info, "reloaded") : log(Kind::error, "not reloaded: " + read.error().message);
    }
  }
  return builder.publish();
}

}  // namespace
}  // namespace sandboxd::loader

// Parses the configuration, the keys, the policies and the images' manifests, so that root does not. The
// launcher starts it for each change, with the fds of wire/loader.h:
//   loader files|images CONFIG_FILE POLICY_FOLDER EXTRA_POLICY_FOLDER IMAGE_FOLDER PREFIX CPUS MEMORY_MIB
int main(int argc, char** argv) {
  using namespace sandboxd;
  ::prctl(PR_SET_NAME, "sandboxd-loader");
  const Result<> loaded = loader::load({argv + 1, argv + argc});
  if (!loaded) loader::log(wire::LoaderReport::Kind::failed, loaded.error().message);
  return loaded ? 0 : 1;
}
