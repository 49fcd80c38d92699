#include "image/layer_stack.h"

#include <sched.h>
#include <sys/statvfs.h>

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "base/sys/process.h"
#include "image/digest.h"
#include "image/layer_files.h"
#include "image/layer_user.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

constexpr std::uint64_t kWritersNamespaces = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC;

}  // namespace

Result<LayerStack> LayerStack::start(const ImageStore& store, const ImageStore::Draft& draft,
                                     std::uint64_t max_bytes) {
  struct statvfs disk {};
  TRY(check(::statvfs(draft.folder.c_str(), &disk), "measure the disk of", draft.folder));
  // An entry counts as 4 KiB, so this also leaves inodes, where the filesystem has a number of them.
  const std::uint64_t free =
      std::min(disk.f_bavail * disk.f_frsize, disk.f_files > 0 ? disk.f_favail * 4 * kKiB : UINT64_MAX);
  const std::uint64_t room = std::min(max_bytes, free - std::min(free / 4, 1024 * kMiB));
  LayerStack stack(store, draft, TRY(make_layer_namespace()), room);
  TRY(make_folders(stack.scratch(), 0700));
  // Nothing is to inherit a group from the image folder.
  TRY(check(::chmod(stack.scratch().c_str(), 0700), "chmod", stack.scratch()));
  return stack;
}

Result<Json> LayerStack::run_unpacker(const Fd& archive, const char* kind,
                                      const std::function<Result<>(const Fd&)>& enter) {
  const std::string path = TRY(install_prefix()) + "/libexec/sandboxd/unpack";
  const Fd answer = TRY(memory_file("answer", ""));
  const auto start = [&]() -> Result<> {
    const Fd user_namespace(kChildsOwnFd);
    const Fd program = TRY(open_at(AT_FDCWD, path, O_PATH));
    TRY(enter(user_namespace));
    TRY(become_layer_root(user_namespace));
    return std::unexpected(execute_file(program.get(), {path, std::to_string(room_), kind}, {}));
  };
  TRY(run_child("unpacking", kWritersNamespaces, start,
                {.input = archive.get(), .output = answer.get(), .own = user_namespace_.get()}));
  const Json parsed = TRY(during("the unpacker's report", parse_json(TRY(read_at(answer.get(), 0, kMiB)))));
  const Field report(parsed, "the report");
  room_ = std::min(room_, report["room"].whole(0, 1e18).value_or(0));
  return report["losses"] ? parsed["losses"] : Json();
}

Result<Json> LayerStack::unpack_apart(const Fd& archive, const std::string& folder, const char* kind) {
  // Never one that is there, whose files may have been measured already.
  TRY(check(::mkdir(folder.c_str(), 0755), "make", folder));
  TRY(check(::chown(folder.c_str(), kFirstLayerId, kFirstLayerId), "chown", folder));
  return run_unpacker(archive, kind, [&](const Fd&) -> Result<> {
    TRY(check(::chdir(folder.c_str()), "enter", folder));
    return {};
  });
}

Result<std::string> LayerStack::add_folder(const std::string& folder) {
  TRY(seal_layer(folder));
  std::string id = TRY(layer_id(folder));
  if (!TRY(layers_.hold(id, *draft_))) new_folders_.try_emplace(id, folder);
  TRY(push(id));
  return id;
}

Result<bool> LayerStack::add_stored(const std::string& id) {
  if (!TRY(layers_.hold(id, *draft_))) return false;
  TRY(push(id));
  return true;
}

Result<std::optional<Json>> LayerStack::add_known(const std::string& hash) {
  const std::optional<LayerStore::Record> record = layers_.recall(key_of(hash));
  if (!record || !TRY(add_stored(record->top))) return std::nullopt;
  return std::optional<Json>(std::in_place, record->losses);
}

Result<Json> LayerStack::add_archive(const Fd& archive, const std::string& hash) {
  const std::string key = key_of(hash);
  const std::string upper = TRY(start_upper());
  Json losses = TRY(run_unpacker(
      archive, "layer", [&](const Fd& user_namespace) { return enter_overlay(upper, user_namespace); }));
  TRY(add_unless_empty(upper));
  if (!ids_.empty()) new_records_[key] = {ids_.back(), losses};
  return losses;
}

Result<> LayerStack::add_change(const std::function<Result<>()>& change) {
  const std::string upper = TRY(start_upper());
  const auto work = [&]() -> Result<> {
    const Fd user_namespace(kChildsOwnFd);
    TRY(enter_overlay(upper, user_namespace));
    TRY(check(::chroot("."), "enter the image"));
    TRY(become_layer_root(user_namespace));
    return change();
  };
  TRY(run_child("preparing its files", kWritersNamespaces, work, {.own = user_namespace_.get()}));
  return add_unless_empty(upper);
}

Result<std::string> LayerStack::start_upper() const {
  std::string upper = scratch() + "/layer-" + random_hex(8);
  TRY(make_folders(upper));
  return upper;
}

Result<> LayerStack::enter_overlay(const std::string& upper, const Fd& user_namespace) const {
  return enter_writable_overlay(store_folder_, paths(), upper, scratch(), user_namespace);
}

Result<> LayerStack::add_unless_empty(const std::string& upper) {
  if (!TRY(list_folder(upper)).empty()) TRY(add_folder(upper));
  return {};
}

Result<> LayerStack::push(const std::string& id) {
  // An overlay takes no folder twice. The higher of two equal layers covers all that the lower one has.
  const auto earlier = std::ranges::find(ids_, id);
  if (earlier != ids_.end()) {
    if (std::cmp_less(earlier - ids_.begin(), own_count_.value_or(0))) {
      return fail("it has a layer that sandboxd would add", EEXIST);
    }
    ids_.erase(earlier);
  }
  ids_.push_back(id);
  return {};
}

// What a layer's archive does depends on what is beneath it: its paths go through links that are there.
std::string LayerStack::key_of(const std::string& hash) const {
  std::string chain;
  for (const std::string& id : ids_) chain += id + " ";
  return sha256(chain + hash);
}

std::vector<std::string> LayerStack::paths() const {
  std::vector<std::string> folders;
  for (const std::string& id : ids_) {
    folders.push_back(new_folders_.contains(id) ? new_folders_.at(id) : layers_.path_of(id));
  }
  return folders;
}

Result<LayerView> LayerStack::view() const {
  if (ids_.empty()) return fail("the image has no files");
  return LayerView::mount(paths(), scratch());
}

Result<> LayerStack::describe(Manifest& manifest) const {
  const auto own_end = ids_.begin() + static_cast<std::ptrdiff_t>(own_count_.value_or(ids_.size()));
  manifest.layers.assign(ids_.begin(), own_end);
  manifest.read_only_layers.assign(own_end, ids_.end());
  manifest.size_bytes = 0;
  for (const std::string& path : paths()) manifest.size_bytes += TRY(layer_bytes(path));
  return {};
}

Result<> LayerStack::store(const Manifest& manifest) const {
  const std::string finished = draft_->folder + "/finished/";
  TRY(make_folders(finished, 0700));
  for (const auto& [id, folder] : new_folders_) {
    const bool is_used = std::ranges::count(ids_, id) > 0;
    if (is_used) TRY(check(::rename(folder.c_str(), (finished + id).c_str()), "rename", folder));
  }
  TRY(remove_tree(scratch()));  // first, so that the archive's copy is not written out
  // Other images will trust a layer by its name, even after a power cut.
  if (!new_folders_.empty()) TRY(check(::syncfs(draft_->lock.get()), "sync", draft_->folder));
  for (const std::string& id : TRY(list_folder(finished))) TRY(layers_.add(id, finished + id));
  for (const auto& [key, record] : new_records_) TRY(layers_.remember(key, record));
  TRY(layers_.link(manifest, *draft_));
  return remove_tree(finished);
}

}  // namespace sandboxd
