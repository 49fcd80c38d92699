#include <sys/capability.h>
#include <sys/prctl.h>

#include <clocale>
#include <memory>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "confine/seccomp.h"
#include "unpack/unpacker.h"

namespace sandboxd {
namespace {

// They hold only in its user namespace, and so only for the files of the image.
Result<> keep_file_capabilities() {
  const std::unique_ptr<void, int (*)(void*)> kept(
      ::cap_from_text("cap_chown,cap_dac_override,cap_fowner,cap_fsetid=ep"), ::cap_free);
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs"));
  TRY(check(::cap_set_proc(static_cast<cap_t>(kept.get())), "drop capabilities"));
  return {};
}

// Whatever the archive's names and links say, and whatever its parser does, there is nothing else to reach.
Result<> enter_working_folder() {
  TRY(check(::chroot("."), "enter the image"));
  TRY(keep_file_capabilities());
  return apply_filter(TRY(compile_filter({false, false, false})));
}

Result<ArchiveKind> parse_kind(const std::vector<std::string>& arguments) {
  for (const auto& [name, kind] : {std::pair{"plain", ArchiveKind::plain},
                                   {"layer", ArchiveKind::layer},
                                   {"exported", ArchiveKind::exported}}) {
    if (arguments.size() == 2 && arguments[1] == name) return kind;
  }
  return fail("only sbx starts this program");
}

Result<> unpack_input(const std::vector<std::string>& arguments) {
  const ArchiveKind kind = TRY(parse_kind(arguments));
  std::ignore = std::setlocale(LC_CTYPE, "C.UTF-8");
  ::umask(022);
  TRY(enter_working_folder());
  const Unpacked unpacked = TRY(unpack(STDIN_FILENO, leading_number(arguments[0]).value_or(0), kind));
  Json report{{"room", unpacked.room}, {"losses", Json::object()}};
  for (const auto& [what, loss] : unpacked.losses) {
    report["losses"][what] = {{"count", loss.count}, {"example", loss.example}};
  }
  return write_all(STDOUT_FILENO, to_text(report));
}

}  // namespace
}  // namespace sandboxd

// Unpacks the tar archive on stdin into the working folder, as root of a user namespace, and prints as JSON
// how much of ROOM bytes is left and what was lost:
//   unpack ROOM plain|layer|exported
int main(int argc, char** argv) {
  using namespace sandboxd;
  const Result<> unpacked = unpack_input({argv + 1, argv + argc});
  if (!unpacked) std::ignore = write_all(STDERR_FILENO, "sbx: " + printable(unpacked.error().message) + "\n");
  return unpacked ? 0 : 1;
}
