// /.sandboxd/copy moves files in and out of a cell whose image may have no shell and no tar. It has the
// rights of the job that runs it, and no others. docs/reference/build.md describes its commands.

#include <charconv>
#include <filesystem>
#include <span>

#include "base/sys/process.h"
#include "inside/copier/extraction.h"
#include "inside/copier/tar.h"

namespace sandboxd::copier {
namespace {

constexpr const char* kUsage =
    "usage: copy pack [--glob] [--readable] [--to FILE] PATH... | unpack [--chown USER[:GROUP]] [--chmod "
    "OCTAL] "
    "[--or-file] DEST | "
    "folder [--chown USER[:GROUP]] PATH | script INTERPRETER [ARGUMENT...]";

struct Arguments {
  Placement placement;
  bool expands_globs = false, skips_unreadable = false;
  std::string archive_path;
  std::vector<std::string> operands;
};

Result<mode_t> parse_mode(const std::string& text) {
  mode_t mode = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mode, 8);
  if (error != std::errc{} || *end != '\0' || mode > 07777) return fail("--chmod takes an octal mode");
  return mode;
}

Result<Arguments> parse_arguments(std::span<char*> words) {
  Arguments arguments;
  const auto take = [&] { return std::string(std::exchange(words, words.subspan(1)).front()); };
  while (!words.empty() && std::string_view(words.front()).starts_with("--")) {
    const std::string option = take();
    if (option == "--") break;
    if (option == "--glob") {
      arguments.expands_globs = true;
    } else if (option == "--readable") {
      arguments.skips_unreadable = true;
    } else if (option == "--or-file") {
      arguments.placement.may_be_file = true;
    } else if (option == "--to" && !words.empty()) {
      arguments.archive_path = take();
    } else if (option == "--chown" && !words.empty()) {
      arguments.placement.owner = TRY(find_owner(take()));
    } else if (option == "--chmod" && !words.empty()) {
      arguments.placement.mode = TRY(parse_mode(take()));
    } else {
      return fail(kUsage);
    }
  }
  if (words.empty()) return fail(kUsage);
  arguments.operands.assign(words.begin(), words.end());
  arguments.placement.destination = arguments.operands.front();
  return arguments;
}

Result<Fd> create_archive(const std::filesystem::path& path) {
  if (path.has_parent_path()) TRY(make_folders(path.parent_path()));
  return open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
}

bool can_read(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))) {
    return true;
  }
  return ::access(path.c_str(), S_ISDIR(status.st_mode) ? R_OK | X_OK : R_OK) == 0;
}

Result<> pack(Arguments arguments) {
  std::error_code error;
  const std::filesystem::path here = std::filesystem::current_path(error);
  if (error) return fail("find the working folder", error.value());
  for (std::string& path : arguments.operands) path = here / path;

  const auto filter = [&](const std::string& path) {
    if (is_cells_own(path)) return Visibility::hidden;
    if (!arguments.skips_unreadable || can_read("/" + path)) return Visibility::shown;
    std::ignore =
        write_all(STDERR_FILENO, "copy: /" + path + " is left out, since this user cannot read it\n");
    return Visibility::hidden;
  };
  const Tree tree(TRY(open_at(AT_FDCWD, "/", O_PATH)), filter);
  const std::vector<Item> items = TRY(tree.select(arguments.operands, arguments.expands_globs));
  // Only now, or the archive might hold itself.
  const Fd output =
      TRY(arguments.archive_path.empty() ? duplicate(STDOUT_FILENO) : create_archive(arguments.archive_path));
  TarWriter writer = TRY(TarWriter::open(output.get()));
  for (const Item& item : items) TRY(writer.add(tree, item, true));
  return writer.finish();
}

// Some interpreters need a real file. This one is in memory, so no snapshot has it.
Result<> run_script(std::vector<std::string> command) {
  constexpr const char* kPath = "/dev/shm/script";
  TRY(write_file(kPath, TRY(read_all(STDIN_FILENO)), 0700));
  command.emplace_back(kPath);
  return std::unexpected(execute(command));
}

Result<> run(std::span<char*> words) {
  if (words.size() < 2) return fail(kUsage);
  const std::string_view command = words[1];
  const Arguments arguments = TRY(parse_arguments(words.subspan(2)));
  if (command == "pack") return pack(arguments);
  if (command == "script") return run_script(arguments.operands);
  if (arguments.operands.size() > 1) return fail(kUsage);
  ::umask(022);
  if (command == "unpack") return extract(STDIN_FILENO, arguments.placement);
  if (command == "folder") {
    return make_owned_folder(arguments.placement.destination, arguments.placement.owner);
  }
  return fail(kUsage);
}

}  // namespace
}  // namespace sandboxd::copier

int main(int argc, char** argv) {
  const auto done = sandboxd::copier::run({argv, static_cast<std::size_t>(argc)});
  if (!done) std::ignore = sandboxd::write_all(STDERR_FILENO, "copy: " + done.error().message + '\n');
  return done ? 0 : 1;
}
