#include "commands/cli/image_read_only.h"

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"
#include "image/digest.h"
#include "image/omissions.h"
#include "image/system_files.h"

namespace sandboxd::cli {
namespace {

// Apart, so that images with the same Python share the first.
constexpr std::array kBytecodeArchives{"library.tar", "packages.tar"};

// The code of an error which says that the image does not suit read-only cells, and that nothing else is
// wrong.
constexpr int kUnsuited = ENOEXEC;

std::unexpected<Error> unsuited(std::string why) { return std::unexpected(Error{std::move(why), kUnsuited}); }

Result<std::string> find_interpreter(const Fd& root, const std::string& path) {
  for (const std::string& folder : split(path, ':')) {
    for (const char* name : {"/python3", "/python"}) {
      if (folder.starts_with('/') && open_in_root(root, folder + name)) return folder + name;
    }
  }
  return unsuited("it has no python3 on its PATH, " + in_quotes(path));
}

Result<Json> run_examiner(Client& client) try {
  const std::string code = TRY(read_file(TRY(install_prefix()) + "/share/sandboxd/examine_image.py"));
  Json result = client.call("job.run", {{"job", {{"code", code}, {"outputs", kBytecodeArchives}}}});
  if (result["status"] == "ok") return result;
  const std::vector<std::string> lines = split(result["stderr"].get<std::string>(), '\n');
  return unsuited(result["message"].get<std::string>() + (lines.empty() ? "" : " " + lines.back()));
} catch (const ClientError& error) {
  return unsuited(error.what());
}

// Gives what examine_image.py printed, and leaves its bytecode in `folder`.
Result<std::string> run_examination(const std::string& folder, const std::string& digest,
                                    std::uint64_t room_mib) try {
  const Json policy{{"image", digest},
                    {"limits",
                     {{"wall_s", 1800},
                      {"memory_mib", 1024},
                      {"disk_mib", 768},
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
  Json result =
      TRY(during("it has no CPython of 3.10 or later that runs in a cell", run_examiner(daemon->client())));
  if (!result["skipped"].empty()) {
    return fail("its bytecode needs more than --max-mib, or than the disk has room for");
  }
  result["displays"].clear();
  TRY(save_outputs(daemon->client(), result, TRY(open_folder(folder))));
  return result["stdout"].get<std::string>();
} catch (const ClientError& error) {
  return fail(error.what());
}

// Only the image's own Python can make its bytecode. In a cell, it reaches neither the host's files nor its
// disk. The cell's image is a flat one, whose root is a view of the layers.
Result<> examine_in_a_cell(LayerStack& stack, Manifest& manifest, Omissions& omissions) {
  const std::string trial = stack.scratch() + "/trial";
  const std::string no_digest(64, '0');
  const std::string image = trial + "/sha256-" + no_digest;
  const LayerView view = TRY(stack.view(image + "/root"));
  TRY(omissions.add_private(view.root()));
  const Manifest provisional{.interpreter = manifest.interpreter,
                             .architecture = manifest.architecture,
                             .path = manifest.path,
                             .name = manifest.name,
                             .digest = "sha256:" + no_digest};
  TRY(write_file(image + "/manifest.json", to_text(provisional.to_json())));
  // The bytecode is on the disk three times: as it is stored, as it is saved, and unpacked.
  const std::string printed = TRY(run_examination(trial, provisional.digest, stack.divide_room(3) / kMiB));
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

Result<Manifest> with_read_only_layers(LayerStack& stack, Manifest manifest,
                                       const std::vector<std::string>& readable) {
  Omissions omissions;
  omissions.add_defaults(manifest.settings);
  {
    const LayerView view = TRY(stack.view(stack.scratch() + "/view"));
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
  complain("compiling bytecode");
  const Result<> examined = examine_in_a_cell(stack, manifest, omissions);
  // Also after a failure, which a private file may explain.
  for (const std::string& line : omissions.lines()) complain("under a read-only policy, " + line);
  TRY(examined);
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
