#include "image/pull.h"

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

// skopeo refuses a tag beside a digest, which Docker ignores.
std::string skopeo_source(std::string reference) {
  const std::size_t digest = reference.find('@');
  const std::size_t tag = reference.find(':', reference.rfind('/'));
  if (digest != std::string::npos && tag < digest) reference.erase(tag, digest - tag);
  return "docker://" + reference;
}

Command skopeo(Command command, const PullSource& source, const std::string& option_prefix) {
  command.insert(command.begin(), "skopeo");
  command.emplace_back("--retry-times=3");
  if (source.is_insecure) command.push_back(option_prefix + "tls-verify=false");
  if (!source.auth_file.empty()) command.push_back("--authfile=" + source.auth_file);
  command.push_back(skopeo_source(source.reference));
  return command;
}

Result<std::vector<std::string>> ask_for_layers(const PullSource& source) {
  const std::string printed = TRY(ask_tool(skopeo({"inspect", "--no-tags"}, source, "--")));
  const Json answer = TRY(during("skopeo's answer", parse_json(printed)));
  auto digests = Field(answer, "skopeo's answer")["Layers"].texts(kMaxImageLayers);
  if (!digests) return fail(digests.error().message);
  return std::move(*digests);
}

}  // namespace

Result<std::string> parse_registry_reference(std::string_view text) {
  if (text.starts_with("docker://")) text.remove_prefix(std::string_view("docker://").size());
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("._-/:@").contains(static_cast<char>(letter));
  };
  if (text.empty() || text.size() > 512 || text.contains("//") || !std::ranges::all_of(text, is_allowed)) {
    return fail(in_quotes(text) +
                " is not a reference such as python:3.13-slim or registry.example.com/team/app:1.0");
  }
  return full_reference(text);
}

std::string name_for_reference(const std::string& reference) {
  constexpr std::size_t kMaxName = 64;
  constexpr std::size_t kHashLetters = 8;
  constexpr std::string_view kOfficial = "docker.io/library/";
  std::string name =
      reference.substr(reference.starts_with(kOfficial) ? kOfficial.size() : reference.find('/') + 1);
  std::ranges::replace_if(
      name, [](char letter) { return std::string_view("/:@").contains(letter); }, '-');
  if (name.size() <= kMaxName) return name;
  return name.substr(0, kMaxName - kHashLetters - 1) + "-" + sha256(reference).substr(0, kHashLetters);
}

Result<Manifest> pull_into(Importer& importer, const PullSource& source, const std::string& scratch) {
  if (!is_installed("skopeo")) return fail("pulling needs skopeo; run: sudo apt-get install skopeo");
  const std::vector<std::string> digests = TRY(ask_for_layers(source));
  const auto missing = digests.begin() + static_cast<std::ptrdiff_t>(TRY(importer.take_stored(digests)));
  // skopeo downloads no blob that the layout has a file for.
  const std::string blobs = scratch + "/layout/blobs/sha256/";
  TRY(make_folders(blobs));
  for (auto digest = digests.begin(); digest != missing; ++digest) {
    const bool is_needed_again = std::find(missing, digests.end(), *digest) != digests.end();
    if (!is_needed_again) TRY(write_file(blobs + digest->substr(digest->find(':') + 1), ""));
  }
  Command copy =
      skopeo({"copy", "--remove-signatures", "--dest-oci-accept-uncompressed-layers"}, source, "--src-");
  // By a relative path, since skopeo would cut one at a colon.
  copy.emplace_back("oci:layout:pulled");
  TRY(run_tool(copy, scratch));
  Manifest manifest = TRY(importer.take_layout(TRY(open_folder(scratch + "/layout"))));
  manifest.reference = source.reference;
  return manifest;
}

}  // namespace sandboxd
