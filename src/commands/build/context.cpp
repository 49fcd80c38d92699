#include "commands/build/context.h"

#include <csignal>
#include <future>

#include "base/codec/crypto.h"
#include "commands/build/ignore_rules.h"
#include "inside/copier/tar.h"

namespace sandboxd::build {
namespace {

constexpr std::size_t kMaxTextBytes = 16 * kMiB;

Result<std::string> read_text(const std::string& name, Result<Fd> file) {
  if (!file) return fail("open " + name, file.error().code);
  return during(name, read_all(file->get(), kMaxTextBytes));
}

// Nothing if there is no such file.
Result<std::optional<IgnoreRules>> read_rules(const std::string& name, Result<Fd> file) {
  if (!file && (file.error().code == ENOENT || file.error().code == ENOTDIR)) return std::nullopt;
  return TRY(during(name, IgnoreRules::parse(TRY(read_text(name, std::move(file))))));
}

void allow_compression(archive* tar) {
  archive_read_support_filter_gzip(tar);
  archive_read_support_filter_bzip2(tar);
  archive_read_support_filter_xz(tar);
  archive_read_support_filter_zstd(tar);
}

copier::Entry new_entry(std::string_view name, mode_t mode, std::size_t size) {
  copier::Entry entry(archive_entry_new(), archive_entry_free);
  archive_entry_copy_pathname(entry.get(), std::string(name).c_str());
  archive_entry_set_mode(entry.get(), mode);
  archive_entry_set_size(entry.get(), static_cast<la_int64_t>(size));
  archive_entry_set_mtime(entry.get(), std::time(nullptr), 0);
  return entry;
}

// Passes on what an archive holds, as if it were a folder. Gives false if the file is not one.
Result<bool> add_archive(const Fd& file, copier::TarWriter& writer) {
  Result<copier::TarReader> reader = copier::TarReader::open(file.get(), allow_compression);
  archive_entry* entry = reader ? reader->next().value_or(nullptr) : nullptr;
  if (entry == nullptr) return false;
  TRY(writer.start(new_entry(copier::kTopName, AE_IFDIR | 0755, 0).get()));
  while (entry != nullptr) {
    TRY(writer.start(entry));
    TRY(reader->read([&](std::string_view piece) { return writer.write(piece); }));
    entry = TRY(reader->next());
  }
  return true;
}

}  // namespace

Result<Context> Context::open(const std::string& folder, const std::string& dockerfile_path) {
  Fd root = TRY(open_folder(folder));
  const std::string prefix = folder == "." ? "" : folder + (folder.ends_with('/') ? "" : "/");
  // What the user names is theirs to choose. The context's own links never lead out of it.
  const auto open_beside = [&](const std::string& suffix) {
    return dockerfile_path.empty() ? open_in_root(root, "Dockerfile" + suffix)
                                   : open_at(AT_FDCWD, dockerfile_path + suffix, O_RDONLY);
  };
  const bool is_stdin = dockerfile_path == "-";
  std::string name = dockerfile_path.empty() ? prefix + "Dockerfile" : dockerfile_path;
  if (is_stdin) name = "stdin";
  std::string text = TRY(read_text(name, is_stdin ? duplicate(STDIN_FILENO) : open_beside("")));

  std::optional<IgnoreRules> rules;
  if (!is_stdin) rules = TRY(read_rules(name + ".dockerignore", open_beside(".dockerignore")));
  if (!rules) rules = TRY(read_rules(prefix + ".dockerignore", open_in_root(root, ".dockerignore")));
  auto filter = [rules = rules.value_or(IgnoreRules())](const std::string& path) {
    return rules.visibility_of(path);
  };
  return Context{{std::move(root), std::move(filter)}, std::move(name), std::move(text)};
}

Result<Payload> Payload::select(const Context& context, const Step& step) {
  auto items = context.tree.select(step.sources, true);
  if (items) return Payload(context.tree, step, std::move(*items));
  const char* cure =
      items.error().code == ENOENT ? "; it must be inside the context, and not in .dockerignore" : "";
  return fail(items.error().message + cure);
}

Result<std::string> Payload::hash() const {
  Sha256 hash;
  const auto add_header = [&](const std::string& name, mode_t mode, std::size_t size) {
    hash.add(name + '\0' + std::to_string(mode) + ' ' + std::to_string(size) + '\0');
  };
  for (const copier::Item& item : items_) {
    const bool is_file = S_ISREG(item.status.st_mode);
    add_header(item.name, item.status.st_mode,
               is_file ? static_cast<std::size_t>(item.status.st_size) : item.link_target.size());
    hash.add(item.link_target);
    if (!is_file) continue;
    TRY(tree_->read(item, [&](std::string_view piece) {
      hash.add(piece);
      return Result<>();
    }));
  }
  for (const auto& [name, content] : step_->documents) {
    add_header(name, 0, content.size());
    hash.add(content);
  }
  return hash.finish();
}

Result<> Payload::pack(int fd) const {
  copier::TarWriter writer = TRY(copier::TarWriter::open(fd));
  for (const copier::Item& item : items_) {
    if (step_->kind == Step::Kind::add && item.is_file_source() && S_ISREG(item.status.st_mode)) {
      const Fd file = TRY(tree_->open(item.path, O_RDONLY | O_NONBLOCK));
      if (TRY(during(item.path, add_archive(file, writer)))) {
        TRY(copier::check_unchanged(item, file));
        continue;
      }
    }
    TRY(writer.add(*tree_, item, false));
  }
  for (const auto& [name, content] : step_->documents) {
    TRY(writer.start(new_entry(name, AE_IFREG | 0644, content.size()).get()));
    TRY(writer.write(content));
  }
  return writer.finish();
}

Result<UploadSource> Payload::stream() const {
  // The pipe is closed first, which ends a packer that is still writing.
  struct Packing {
    std::future<Result<>> packed;
    Fd archive;
  };
  Pipe pipe = TRY(make_pipe());
  widen_pipe(pipe.write.get());
  const auto pack_into = [this](Fd given) {
    const Fd output = std::move(given);
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, nullptr);  // SIGPIPE above all
    return pack(output.get());
  };
  const int fd = pipe.read.get();
  Packing packing{std::async(std::launch::async, pack_into, std::move(pipe.write)), std::move(pipe.read)};
  auto read = [packing = std::move(packing)]() mutable -> Result<std::string> {
    std::string piece = TRY(read_once(packing.archive.get(), 512 * kKiB));
    if (piece.empty()) TRY(packing.packed.get());
    return piece;
  };
  return UploadSource{.read = std::move(read), .fd = fd};
}

}  // namespace sandboxd::build
