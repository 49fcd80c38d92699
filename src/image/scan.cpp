#include "image/scan.h"

#include <csignal>
#include <filesystem>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/process.h"
#include "image/digest.h"
#include "image/layer_store.h"
#include "image/overlay.h"
#include "image/platform.h"
#include "image/sbom.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

// Unlike run_tool, it needs no root.
Result<int> run_as_caller(const Command& command) {
  return wait_for(TRY(start_process(0, [&] {
    reset_signals();
    std::ignore = write_all(STDERR_FILENO, "sbx: " + printable(execute(command).message) + "\n");
    return 127;
  })));
}

Result<> pack_folder(const std::string& folder, const std::string& file, const Command& options) {
  Command tar{"tar", "--create", "--force-local", "--file", file, "--directory", folder};
  tar.insert(tar.end(), options.begin(), options.end());
  const int code = TRY(run_as_caller(tar));
  if (code != 0) return fail("tar failed with exit code " + std::to_string(code) + " on " + file);
  return {};
}

// A build unpacks its debs without dpkg, which therefore has no record of them.
std::string dpkg_status(const Manifest& manifest) {
  std::string status;
  for (const Package& package : manifest.packages) {
    if (package.kind != "deb") continue;
    status +=
        "Package: " + package.name + "\nStatus: install ok installed\nVersion: " + package.version + "\n";
    status += package.source.empty() ? "\n" : "Source: " + package.source + "\n\n";
  }
  return status;
}

// Writes what only the manifest knows, where the scanner looks for it.
Result<> write_records(const Image& image, const std::string& root, const std::string& folder) {
  TRY(make_folders(folder + "/var/lib/dpkg"));
  const std::string status = dpkg_status(image.manifest);
  if (!status.empty() && !open_in_root(TRY(open_folder(root)), "var/lib/dpkg/status")) {
    TRY(write_file(folder + "/var/lib/dpkg/status", status));
  }
  if (!has_own_python(image.manifest)) return {};
  // Of OSV's ecosystems, this one files the flaws of CPython's own releases by version.
  const Json python{
      {"package", {{"ecosystem", "Bitnami"}, {"name", "python"}, {"version", image.manifest.python}}}};
  const Json result{{"packages", Json::array({python})}};
  return write_file(folder + "/osv-scanner-custom.json", to_text({{"results", Json::array({result})}}));
}

// osv-scanner takes a bill's debs by their own names, though OSV files them by source package and release.
// It gets that right in an archive such as `docker save` writes.
Result<std::string> write_archive(const Image& image, const std::string& root, const std::string& scratch) {
  const std::string parts = scratch + "/parts";
  TRY(make_folders(parts));
  // The scanner's table leaves out all of dist-packages as Debian's own, but pip has filled this one.
  const std::string rename =
      R"(--transform=flags=r;s,^\(\./usr/local/lib/[^/]*\)/dist-packages,\1/site-packages,)";
  TRY(pack_folder(root, parts + "/root.tar", {rename, "--hard-dereference", "--ignore-failed-read", "."}));
  TRY(write_records(image, root, scratch + "/records"));
  TRY(pack_folder(scratch + "/records", parts + "/records.tar", {"."}));
  const Command layers{"root.tar", "records.tar"};
  Json config{{"os", "linux"}, {"architecture", oci_architecture()}, {"rootfs", {{"type", "layers"}}}};
  for (const std::string& layer : layers) {
    const Fd file = TRY(open_at(AT_FDCWD, parts + "/" + layer, O_RDONLY));
    config["rootfs"]["diff_ids"].push_back("sha256:" + TRY(sha256_of_file(file)));
    config["history"].push_back({{"created_by", image.manifest.name + "@" + image.manifest.digest}});
  }
  TRY(write_file(parts + "/config.json", to_text(config)));
  const Json listing{{"Config", "config.json"}, {"Layers", layers}};
  TRY(write_file(parts + "/manifest.json", to_text(Json::array({listing}))));
  std::string archive = scratch + "/image.tar";
  TRY(pack_folder(parts, archive, {"--remove-files", "manifest.json", "config.json", layers[0], layers[1]}));
  return archive;
}

Result<std::string> archive_of(const Image& image, const std::string& scratch) {
  if (!image.manifest.is_layered()) return write_archive(image, image.root(), scratch);
  if (::geteuid() != 0) return fail("only root can read a layered image's files; run it with sudo");
  std::vector<std::string> layers;
  for (const std::string& id : image.manifest.layers) layers.push_back(LayerStore::beside(image).path_of(id));
  const LayerView view = TRY(LayerView::mount(layers, scratch));
  return write_archive(image, view.root(), scratch);
}

Result<Command> scanner_command(const Image& image, const std::string& scanner, const std::string& scratch) {
  if (scanner == "osv-scanner") {
    return Command{scanner,     "scan",
                   "image",     "--experimental-plugins=artifact,os/rpm,osv/osvscannerjson",
                   "--archive", TRY(archive_of(image, scratch))};
  }
  const std::string bill = scratch + "/image.cdx.json";
  TRY(write_file(bill, to_text(software_bill(image))));
  return scanner == "trivy" ? Command{scanner, "sbom", bill} : Command{scanner, "sbom:" + bill};
}

}  // namespace

Result<int> run_scanner(const Image& image, const std::string& scanner,
                        const std::vector<std::string>& options) {
  const Fd lock = TRY(hold_folder(image.folder));
  // Ctrl-C ends the child, and we remove our copy of the image.
  std::ignore = std::signal(SIGINT, SIG_IGN);
  std::string scratch = std::filesystem::absolute(std::filesystem::temp_directory_path()) / "sbx-XXXXXX";
  if (::mkdtemp(scratch.data()) == nullptr) return fail_errno("make the folder", scratch);
  const auto scan = [&]() -> Result<int> {
    Command command = TRY(scanner_command(image, scanner, scratch));
    command.insert(command.end(), options.begin(), options.end());
    return run_as_caller(command);
  };
  Result<int> exit_code = scan();
  TRY(remove_tree(scratch));
  return exit_code;
}

}  // namespace sandboxd
