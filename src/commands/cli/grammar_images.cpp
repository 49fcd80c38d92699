// sbx image, and sbx microvm.

#include <filesystem>

#include "base/sys/files.h"
#include "commands/cli/command_line.h"

namespace sandboxd::cli {

Result<std::string> CommandLine::image_folder() const {
  if (!image_folder_.empty()) return std::filesystem::absolute(image_folder_).string();
  const std::string link = (image_socket_.empty() ? default_socket_path() : image_socket_) + kImageLinkSuffix;
  struct stat status {};
  if (::lstat(link.c_str(), &status) == 0 && status.st_uid == 0) return read_link(link);
  if (image_socket_.empty()) return kDefaultImageFolder;
  return fail("no daemon of this host is listening on that socket; give --image-dir");
}

void CommandLine::add_image() {
  CLI::App* image = app_.add_subcommand("image", "Build and look after images")->require_subcommand(1);
  image->footer("Examples:\n  sudo sbx image build python\n  sbx image list");
  add(*image, "build", "Build images from recipes",
      {"sudo sbx image build python data", "sudo sbx image build ./mine.json"},
      [this]() -> Result<int> { return build_images(TRY(image_folder()), names_); })
      ->add_option("RECIPE", names_, "A recipe's name or file")
      ->type_name("")
      ->required();
  CLI::App* import =
      add(*image, "import", "Import an export, a docker save or OCI archive, or a root tarball",
          {"docker save python:3.13-slim | sudo sbx image import - --name slim",
           "sudo sbx image import data.tar"},
          [this]() -> Result<int> { return import_image(TRY(image_folder()), import_); });
  import->add_option("FILE", import_.source, "A tar archive, compressed or not, or - for stdin")
      ->type_name("")
      ->required();
  import->add_option("--name", import_.name, "By default, that of an export, or else the file's")
      ->type_name("NAME");
  CLI::App* pull = add(*image, "pull", "Fetch an image from a registry, with skopeo",
                       {"sudo sbx image pull python:3.13-slim",
                        "sudo sbx image pull registry.example.com/team/app:1.0 --name app"},
                       [this]() -> Result<int> { return pull_image(TRY(image_folder()), import_); });
  pull->add_option("REFERENCE", import_.source, "As for docker pull")->type_name("")->required();
  pull->add_option("--name", import_.name, "By default, one made from the reference")->type_name("NAME");
  pull->add_flag("--insecure", import_.is_insecure, "Allow plain HTTP, and any certificate");
  pull->add_option("--authfile", import_.auth_file, "Credentials, in place of those of skopeo login")
      ->type_name("FILE");
  for (CLI::App* command : {import, pull}) {
    command->add_option("--max-mib", import_.max_mib, "The most that it may unpack to")
        ->type_name("N")
        ->check(CLI::Range(1, 1'000'000'000))
        ->capture_default_str();
    CLI::Option* readable = command
                                ->add_option("--readable", import_.readable,
                                             "Let read-only cells read this private path; may be repeated")
                                ->type_name("PATH")
                                ->allow_extra_args(false);
    command
        ->add_flag("--writable-only", import_.is_writable_only,
                   "Do not run its Python to prepare it for read-only policies")
        ->excludes(readable);
  }
  CLI::App* pack = add(*image, "export", "Write an archive from which another host gets the same digest",
                       {"sudo sbx image export data data.tar.gz"},
                       [this]() -> Result<int> { return export_image(TRY(image_folder()), image_, file_); });
  CLI::App* lock = add(*image, "lock", "Print the recipe that gives an image's very packages again",
                       {"sbx image lock mine >mine.lock", "sudo sbx image build mine.lock"},
                       [this]() -> Result<int> { return print_lock(TRY(image_folder()), image_); });
  CLI::App* bill =
      add(*image, "sbom", "Print an image's packages as CycloneDX", {"sbx image sbom data >data.cdx.json"},
          [this]() -> Result<int> { return print_bill(TRY(image_folder()), image_); });
  CLI::App* scan =
      add(*image, "scan", "Hand an image to a vulnerability scanner, and exit as that does",
          {"sbx image scan data", "sbx image scan data --scanner grype -- --fail-on high"},
          [this]() -> Result<int> { return scan_image(TRY(image_folder()), image_, scanner_, names_); });
  for (CLI::App* command : {pack, lock, bill, scan}) {
    command->add_option("IMAGE", image_, "A name or digest")->type_name("")->required();
  }
  pack->add_option("FILE", file_, "Compressed if it ends in .gz, .xz or .zst")->type_name("")->required();
  scan->add_option("OPTION", names_, "After --, for the scanner")->type_name("");
  scan->add_option("--scanner", scanner_, "By default, the first that is installed")
      ->check(CLI::IsMember({"grype", "trivy", "osv-scanner"}));
  add(*image, "list", "List the built images", {"sbx image list"}, [this]() -> Result<int> {
    return list_images(TRY(image_folder()), json_);
  })->add_flag("--json", json_, "One JSON object a line");
  add(*image, "inspect", "Show an image's manifest", {"sbx image inspect data"},
      [this]() -> Result<int> { return inspect_image(TRY(image_folder()), names_.front()); })
      ->add_option("IMAGE", names_, "A name or digest")
      ->type_name("")
      ->required()
      ->expected(1);
  add(*image, "verify", "Check images against their digests", {"sbx image verify", "sbx image verify python"},
      [this]() -> Result<int> { return verify_images(TRY(image_folder()), names_); })
      ->add_option("IMAGE", names_, "Names or digests; by default, all")
      ->type_name("");
  add(*image, "rm", "Remove images", {"sudo sbx image rm data"},
      [this]() -> Result<int> { return remove_images(TRY(image_folder()), names_); })
      ->add_option("IMAGE", names_, "Names or digests")
      ->type_name("")
      ->required();
  add(*image, "prune", "Remove the layers that no image uses", {"sudo sbx image prune"},
      [this]() -> Result<int> { return prune_layers(TRY(image_folder())); });

  CLI::App* microvm = app_.add_subcommand("microvm", "Set up the microVM tier")->require_subcommand(1);
  microvm->footer("Examples:\n  sudo sbx microvm prepare");
  CLI::App* prepare =
      add(*microvm, "prepare", "Fetch a guest kernel, copy QEMU, and write a disk for each image",
          {"sudo sbx microvm prepare", "sudo sbx microvm prepare python"},
          [this]() -> Result<int> { return prepare_microvms(TRY(image_folder()), names_); });
  prepare->add_option("IMAGE", names_, "Names or digests; by default, all that suit read-only policies")
      ->type_name("");

  std::vector<CLI::App*> commands = image->get_subcommands({});
  commands.push_back(prepare);
  for (CLI::App* command : commands) {
    command
        ->add_option(
            "--image-dir", image_folder_,
            std::string("Where images are kept [the running daemon's, or else ") + kDefaultImageFolder + "]")
        ->type_name("DIR");
    command->add_option("--socket", image_socket_, "That daemon's socket; also set by $SANDBOXD_SOCKET")
        ->type_name("PATH")
        ->excludes("--image-dir");
  }
}

}  // namespace sandboxd::cli
