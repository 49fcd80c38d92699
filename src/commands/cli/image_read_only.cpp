#include "commands/cli/image_read_only.h"

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"
#include "contract/cause.h"
#include "image/digest.h"
#include "image/omissions.h"
#include "image/system_files.h"

namespace sandboxd::cli {
namespace {

// Apart, so that images with the same Python share the first.
constexpr std::array kBytecodeArchives{"library.tar", "packages.tar"};

// Stands for the digest of an image that has none yet.
constexpr const char* kNoHash = "0000000000000000000000000000000000000000000000000000000000000000";

// The code of an error which says that the image does not suit read-only cells, and that nothing else is
// wrong.
constexpr int kUnsuited = ENOEXEC;

std::unexpected<Error> unsuited(std::string why) { return std::unexpected(Error{std::move(why), kUnsuited}); }

std::unexpected<Error> cell_failed(const std::string& why) {
  return fail("its Python cannot be examined, which --writable-only leaves out: " + why);
}

Result<std::string> find_interpreter(const Fd& root, const std::string& path) {
  for (const std::string& folder : split(path, ':')) {
    for (const char* name : {"/python3", "/python"}) {
      if (folder.starts_with('/') && open_in_root(root, folder + name)) return folder + name;
    }
  }
  return unsuited("it has no python3 on its PATH, " + in_quotes(path));
}

Result<Json> examiners_job(const std::string& interpreter) {
  // An older Python could not even parse the script.
  const std::string start =
      "import sys\n"
      "if sys.version_info < (3, 10): sys.exit('It is Python %d.%d.' % sys.version_info[:2])\n"
      "exec(open('examine_image.py').read())";
  const std::string script = TRY(read_file(TRY(install_prefix()) + "/share/sandboxd/examine_image.py"));
  // As a user who owns no file, it can read what a read-only cell can.
  return Json{{"argv", {interpreter, "-B", "-c", start}},
              {"user", "64999:64999"},
              {"cwd", "/.examination"},
              {"files", {{"examine_image.py", script}}},
              {"outputs", kBytecodeArchives}};
}

Result<> check_examination(const Json& result) {
  if (result["status"] == "ok") {
    if (result["skipped"].empty()) return {};
    return fail("its bytecode needs more than --max-mib, or than the disk has room for");
  }
  const std::string message = result["message"].get<std::string>();
  const std::optional<Cause> cause = cause_named(result["cause"].get<std::string>());
  constexpr std::array kImagesOwn{Cause::exit_code, Cause::exec_failed, Cause::signal,
                                  Cause::wall_s,    Cause::cpu_s,       Cause::memory_mib};
  if (std::ranges::count(kImagesOwn, cause) == 0) return cell_failed(message);
  const std::vector<std::string> lines = split(result["stderr"].get<std::string>(), '\n');
  return unsuited("it has no CPython of 3.10 or later that runs in a cell. " +
                  (lines.empty() ? message : lines.back()));
}

// Gives what examine_image.py printed, and leaves its bytecode in `folder`, which holds the image.
Result<std::string> run_examination(const std::string& folder, const std::string& interpreter,
                                    std::uint64_t room_mib) try {
  const Json policy{{"image", std::string("sha256:") + kNoHash},
                    {"filesystem", "writable"},
                    {"users", {"*"}},
                    {"limits",
                     {{"wall_s", 1800},
                      {"memory_mib", 1024},
                      {"disk_mib", 1024},
                      {"artifacts_mib", room_mib},
                      {"output_kib", 8192}}}};
  TRY(make_folders(folder + "/policies"));
  TRY(write_file(folder + "/policies/default.json", to_text(policy)));
  TRY(write_file(folder + "/config.json", R"({"budget": {"memory_mib": 1024}})"));
  const auto daemon = TRY(Daemon::reach({.standalone = true,
                                         .config_file = folder + "/config.json",
                                         .state_folder = folder + "/state",
                                         .image_folder = folder,
                                         .policy_folder = folder + "/policies"}));
  Json result = daemon->client().call("job.run", {{"job", TRY(examiners_job(interpreter))}});
  TRY(check_examination(result));
  result["displays"].clear();
  TRY(save_outputs(daemon->client(), result, TRY(open_folder(folder))));
  return result["stdout"].get<std::string>();
} catch (const ClientError& error) {
  return cell_failed(error.what());
}

// One for a writable cell, with the files that read-only cells will have.
Result<> write_trial_image(const std::string& folder, const LayerStack& stack, const Manifest& manifest) {
  const std::string image = folder + "/sha256-" + kNoHash;
  TRY(make_folders(image + "/layers"));
  std::size_t count = 0;
  for (const std::string& layer : stack.paths()) {
    TRY(check(::symlink(layer.c_str(), (image + "/layers/" + std::to_string(count++)).c_str()), "link",
              layer));
  }
  const Manifest trial{.architecture = manifest.architecture,
                       .path = manifest.path,
                       .layers = {kNoHash},
                       .name = manifest.name,
                       .digest = std::string("sha256:") + kNoHash};
  return write_file(image + "/manifest.json", to_text(trial.to_json()));
}

// Only the image's own Python can make its bytecode. The cell is a writable one, since that needs no
// template: nothing of the image runs before it is confined.
Result<> examine_in_a_cell(LayerStack& stack, Manifest& manifest) {
  const std::string trial = stack.scratch() + "/trial";
  TRY(write_trial_image(trial, stack, manifest));
  // The bytecode is on the disk four times: in the cell, as it is stored, as it is saved, and unpacked.
  const std::string printed = TRY(run_examination(trial, manifest.interpreter, stack.divide_room(4) / kMiB));
  const Json found = parse_json(printed).value_or(Json());
  const Field account(found, "its Python's account of itself");
  const auto packages = parse_packages(account["packages"]);
  manifest.python = printable(account["python"].text(32).value_or(""));
  if (!packages || manifest.python.empty()) return unsuited("its Python's account of itself is malformed");
  manifest.packages.insert(manifest.packages.end(), packages->begin(), packages->end());
  for (const char* name : kBytecodeArchives) {
    const Fd archive = TRY(open_at(AT_FDCWD, trial + "/" + name, O_RDONLY));
    const std::string hash = TRY(sha256_of_file(archive));
    if (!TRY(stack.add_known(hash))) TRY(stack.add_archive(archive, hash));
  }
  return {};
}

void tell(const Omissions& omissions) {
  for (const std::string& line : omissions.lines()) complain("under a read-only policy, " + line);
}

Result<Manifest> with_read_only_layers(LayerStack& stack, Manifest manifest,
                                       const std::vector<std::string>& readable) {
  Omissions omissions;
  omissions.add_defaults(manifest.settings);
  {
    const LayerView view = TRY(stack.view());
    manifest.interpreter = TRY(
        find_interpreter(TRY(open_folder(view.root())), manifest.path.empty() ? kUsualPath : manifest.path));
    TRY(omissions.add_covered(view.root()));
  }
  if (const auto written = stack.add_change([] { return write_identity_files(""); }); !written) {
    return unsuited(written.error().message);
  }
  const auto open_paths = [&]() -> Result<> {
    for (const std::string& path : readable) TRY(during("--readable " + in_quotes(path), open_to_all(path)));
    return {};
  };
  if (!readable.empty()) TRY(stack.add_change(open_paths));
  // Now, since a private file may be why its Python will not start.
  Omissions private_files;
  TRY(private_files.add_private(TRY(stack.view()).root()));
  tell(private_files);
  complain("compiling bytecode");
  TRY(examine_in_a_cell(stack, manifest));
  tell(omissions);
  return manifest;
}

}  // namespace

Result<> prepare_for_read_only(LayerStack& stack, Manifest& manifest,
                               const std::vector<std::string>& readable) {
  stack.begin_read_only();
  Result<Manifest> prepared = with_read_only_layers(stack, manifest, readable);
  if (!prepared && prepared.error().code == kUnsuited) {
    stack.drop_read_only();
    complain("the image is for writable policies only: " + prepared.error().message);
    return {};
  }
  manifest = TRY(std::move(prepared));
  return {};
}

}  // namespace sandboxd::cli
