#include "image/build.h"

#include <sched.h>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/mounts.h"
#include "image/alternatives.h"
#include "image/debs.h"
#include "image/digest.h"
#include "image/python_packages.h"
#include "image/system_files.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

// What ordinary Python programs take for granted: time zones, certificates, a locale, a shell and its usual
// tools.
constexpr std::array kBaseDebs{
    "tzdata",    "ca-certificates", "netbase",   "libc-bin", "libstdc++6", "base-files", "dash", "bash",
    "coreutils", "debianutils",     "findutils", "grep",     "sed",        "mawk",       "gzip", "tar"};

Result<> add_packages(const Recipe& recipe, const char* kind, const std::vector<Package>& packages,
                      Manifest& manifest) {
  const std::vector<Package> locked = recipe.locked_of(kind);
  if (recipe.is_lock() && !std::ranges::is_permutation(packages, locked)) {
    const auto odd = std::ranges::find_if(
        packages, [&](const Package& each) { return std::ranges::count(locked, each) == 0; });
    return fail(odd != packages.end()
                    ? odd->name + " " + odd->version + " is not in the lock with its hash, " + odd->sha256
                    : std::string("a ") + kind + " package of the lock was not installed");
  }
  manifest.packages.insert(manifest.packages.end(), packages.begin(), packages.end());
  return {};
}

struct InstalledDebs {
  std::vector<Package> packages;
  std::vector<Alternative> alternatives;
};

Result<InstalledDebs> install_debs(const Recipe& recipe, const std::string& root, const std::string& scratch,
                                   const Announce& announce) {
  std::vector<std::string> names = recipe.debs;
  if (!recipe.is_lock()) names.insert(names.end(), kBaseDebs.begin(), kBaseDebs.end());
  if (!recipe.is_lock() && recipe.python.empty()) {
    names.insert(names.end(), {"python3", "python3-pip-whl", "python3-venv"});
  }
  for (const Package& deb : recipe.locked_of("deb")) names.push_back(deb.name + "=" + deb.version);
  announce("downloading packages with apt");
  const std::vector<std::string> debs = TRY(download_debs(names, scratch));
  announce("unpacking " + std::to_string(debs.size()) + " packages");
  InstalledDebs installed;
  for (const std::string& deb : debs) {
    installed.packages.push_back(TRY(unpack_deb(deb, root)));
    std::ranges::move(TRY(alternatives_of(deb)), std::back_inserter(installed.alternatives));
  }
  return installed;
}

// Debian's python3-pip would bring setuptools, whose hook slows every start of the interpreter. In a cell pip
// can harm nothing of the system's, so it is not warned off.
Result<> unpack_pip(const std::string& root, const std::string& interpreter) {
  const std::string script =
      "import glob, importlib.util, os, zipfile\n"
      "for marker in glob.glob('/usr/lib/python3*/EXTERNALLY-MANAGED'): os.remove(marker)\n"
      "for wheel in [] if importlib.util.find_spec('pip') else "
      "glob.glob('/usr/share/python-wheels/pip-*.whl'):\n"
      "    zipfile.ZipFile(wheel).extractall('/usr/lib/python3/dist-packages')\n"
      "    for path in '/usr/bin/pip', '/usr/bin/pip3':\n"
      "        open(path, 'w').write('#!/bin/sh\\nexec /usr/bin/python3 -m pip \"$@\"\\n'); os.chmod(path, "
      "0o755)";
  TRY(run_in_image(root, {interpreter, "-B", "-c", script}));
  return {};
}

Result<> compile_bytecode(const std::string& root, const std::string& interpreter) {
  // Unchecked, since the sources never change. Some packages ship files that do not compile, as test data.
  // Libraries' own tests are nearly half of the work, and jobs seldom import them. What a process compiled
  // before can show in its bytecode, so the files are dealt out alike on every host, whatever its CPUs.
  const std::string script = R"(
import compileall, os, py_compile, sys
WORKERS = 4
sources = sorted({
    f'{folder}/{name}' for top in filter(None, sys.path) for folder, _, names in os.walk(top) for name in names
    if name.endswith('.py') and 'tests' not in folder.split('/')})
for worker in range(WORKERS):
    if os.fork() == 0:
        for source in sources[worker::WORKERS]:
            compileall.compile_file(
                source, force=True, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(WORKERS)]))
)";
  TRY(run_in_image(root, {interpreter, "-B", "-W", "ignore", "-c", script}));
  return {};
}

Result<> fill_home(const std::string& root, const std::string& interpreter, const std::string& code) {
  TRY(settle_permissions(root + "/home/sandbox", kNobody));
  TRY(during("the recipe's prepare", run_in_image(root, {interpreter, "-c", code}, kNobody)));
  return settle_permissions(root + "/home/sandbox", 0);
}

Result<Manifest> build_draft(const Recipe& recipe, const std::string& folder, const Announce& announce) {
  const std::string root = folder + "/root";
  const std::string scratch = folder + "/scratch";
  Manifest manifest{
      .interpreter = "/usr/bin/python3", .architecture = host_architecture(), .name = recipe.name};
  TRY(make_skeleton(root));
  const InstalledDebs debs = TRY(install_debs(recipe, root, scratch + "/apt", announce));
  TRY(add_packages(recipe, "deb", debs.packages, manifest));
  if (!recipe.python.empty()) {
    announce("installing Python " + recipe.python + " with micromamba");
    TRY(add_packages(recipe, "conda", TRY(install_conda_python(recipe, root, scratch + "/conda")), manifest));
    manifest.interpreter = std::string(kCondaPrefix) + "/bin/python3";
    manifest.path = std::string("/usr/local/bin:") + kCondaPrefix + "/bin:/usr/bin:/bin";
  }
  TRY(write_system_files(root, manifest.interpreter));
  TRY(settle_permissions(root, 0));
  TRY(link_alternatives(debs.alternatives, root));
  TRY(run_in_image(root, {"/sbin/ldconfig"}));
  TRY(remove_tree(root + "/var/cache"));
  manifest.python = TRY(run_in_image(
      root, {manifest.interpreter, "-B", "-c", "import platform; print(platform.python_version(), end='')"}));
  if (!recipe.requirements.empty() || !recipe.pip.empty() || !recipe.locked_of("wheel").empty()) {
    announce("installing wheels with pip");
    TRY(add_packages(recipe, "wheel", TRY(install_wheels(recipe, manifest, root, scratch)), manifest));
  }
  TRY(unpack_pip(root, manifest.interpreter));
  TRY(remove_tree(scratch));
  TRY(write_file(folder + "/" + kLockFile, to_text(recipe.lock(manifest.packages), 1) + "\n"));
  announce("compiling bytecode");
  TRY(compile_bytecode(root, manifest.interpreter));
  TRY(settle_permissions(root, 0));
  if (!recipe.prepare.empty()) {
    announce("preparing the home folder");
    TRY(fill_home(root, manifest.interpreter, recipe.prepare));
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

Result<Fd> bootstrap_system(const Recipe& recipe, const std::string& scratch) {
  if (!is_installed("mmdebstrap")) return fail("it needs mmdebstrap; run: sudo apt-get install mmdebstrap");
  const std::string folder = scratch + "/bootstrap";
  TRY(make_folders(folder));
  Command command{"bash", TRY(install_prefix()) + "/share/sandboxd/bootstrap_system.sh", folder};
  command.insert(command.end(), recipe.debs.begin(), recipe.debs.end());
  // What it mounts ends with it.
  TRY(run_child("mmdebstrap", CLONE_NEWNS, [&]() -> Result<> {
    TRY(make_mounts_private());
    return std::unexpected(execute(command));
  }));
  return open_at(AT_FDCWD, folder + "/system.tar", O_RDONLY);
}

}  // namespace sandboxd
