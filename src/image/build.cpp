#include "image/build.h"

#include <sys/utsname.h>

#include "codec/text.h"
#include "image/digest.h"
#include "image/packages.h"
#include "image/system_files.h"
#include "image/tool.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

using Announce = std::function<void(const std::string&)>;

constexpr const char* kInterpreter = "/usr/bin/python3";
constexpr uid_t kNobody = 65534;

// What ordinary Python programs take for granted: time zones, certificates, a locale, a shell and its usual
// tools.
constexpr std::array kBaseDebs{"python3",    "python3-pip-whl",
                               "tzdata",     "ca-certificates",
                               "netbase",    "libc-bin",
                               "libstdc++6", "base-files",
                               "dash",       "bash",
                               "coreutils",  "debianutils",
                               "findutils",  "grep",
                               "sed",        "mawk",
                               "gzip",       "tar"};

Result<> add_debs(const Recipe& recipe, const std::string& folder, Manifest& manifest,
                  const Announce& announce) {
  std::vector<std::string> names(kBaseDebs.begin(), kBaseDebs.end());
  names.insert(names.end(), recipe.debs.begin(), recipe.debs.end());
  announce("downloading packages with apt");
  const std::vector<std::string> debs = TRY(download_debs(names, folder + "/apt"));
  announce("unpacking " + std::to_string(debs.size()) + " packages");
  for (const std::string& deb : debs) manifest.packages.push_back(TRY(unpack_deb(deb, folder + "/root")));
  return remove_tree(folder + "/apt");
}

Result<> compile_bytecode(const std::string& root) {
  // Unchecked, since the sources never change. Some packages ship files that do not compile, as test data.
  const std::string script =
      "import compileall, py_compile, sys\n"
      "for folder in filter(None, sys.path):\n"
      "    compileall.compile_dir(folder, force=True, quiet=2, "
      "invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)";
  TRY(run_in_image(root, {kInterpreter, "-B", "-W", "ignore", "-c", script}));
  return {};
}

Result<> fill_home(const std::string& root, const std::string& code) {
  TRY(settle_permissions(root + "/home/sandbox", kNobody));
  TRY(during("the recipe's prepare", run_in_image(root, {kInterpreter, "-c", code}, kNobody)));
  return settle_permissions(root + "/home/sandbox", 0);
}

Result<Manifest> build_draft(const Recipe& recipe, const std::string& folder, const Announce& announce) {
  const std::string root = folder + "/root";
  utsname host{};
  TRY(check(::uname(&host), "uname"));
  Manifest manifest{.interpreter = kInterpreter, .architecture = host.machine, .name = recipe.name};

  TRY(make_skeleton(root));
  TRY(add_debs(recipe, folder, manifest, announce));
  TRY(write_system_files(root));
  TRY(settle_permissions(root, 0));
  TRY(run_in_image(root, {"/sbin/ldconfig"}));
  TRY(remove_tree(root + "/var/cache"));
  manifest.python = TRY(run_in_image(
      root, {kInterpreter, "-B", "-c", "import platform; print(platform.python_version(), end='')"}));
  if (!recipe.requirements.empty()) {
    announce("installing wheels with pip");
    for (Package& wheel : TRY(install_wheels(recipe.requirements, manifest.python, root))) {
      manifest.packages.push_back(std::move(wheel));
    }
  }
  announce("compiling bytecode");
  TRY(compile_bytecode(root));
  TRY(settle_permissions(root, 0));
  if (!recipe.prepare.empty()) {
    announce("preparing the home folder");
    TRY(fill_home(root, recipe.prepare));
  }

  announce("computing the digest");
  const Measure measure = TRY(measure_image(root, manifest));
  manifest.digest = measure.digest;
  manifest.size_bytes = measure.size_bytes;
  manifest.created = timestamp();
  return manifest;
}

Result<Manifest> build_and_publish(const Recipe& recipe, const ImageStore& store, const Announce& announce) {
  const ImageStore::Draft draft = TRY(store.start_draft());
  Manifest manifest = TRY(build_draft(recipe, draft.folder, announce));
  TRY(store.publish(draft, manifest));
  return manifest;
}

}  // namespace

Result<Manifest> build_image(const Recipe& recipe, const ImageStore& store, const Announce& announce) {
  ::umask(022);
  Result<Manifest> built = build_and_publish(recipe, store, announce);
  store.clear_leftovers();
  return during("image " + in_quotes(recipe.name), std::move(built));
}

}  // namespace sandboxd
