#include "loader/soname.h"

#include <elf.h>

#include <climits>
#include <cstring>

#include "base/sys/files.h"

namespace sandboxd::loader {
namespace {

template <class Record>
Result<Record> read_record(const Fd& file, std::uint64_t table, std::uint64_t index) {
  const std::string bytes = TRY(read_at(file.get(), table + (index * sizeof(Record)), sizeof(Record)));
  if (bytes.size() != sizeof(Record)) return fail("it is cut short");
  Record record{};
  std::memcpy(&record, bytes.data(), sizeof record);
  return record;
}

}  // namespace

Result<std::string> read_soname(const Fd& library) {
  const auto header = TRY(read_record<Elf64_Ehdr>(library, 0, 0));
  if (std::memcmp(&header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    return fail("it is not a 64-bit ELF file");
  }
  for (std::uint64_t number = 0; number < header.e_shnum; ++number) {
    const auto section = TRY(read_record<Elf64_Shdr>(library, header.e_shoff, number));
    if (section.sh_type != SHT_DYNAMIC) continue;
    const auto strings = TRY(read_record<Elf64_Shdr>(library, header.e_shoff, section.sh_link));
    for (std::uint64_t index = 0; index < section.sh_size / sizeof(Elf64_Dyn); ++index) {
      const auto entry = TRY(read_record<Elf64_Dyn>(library, section.sh_offset, index));
      if (entry.d_tag != DT_SONAME) continue;
      const std::string text = TRY(read_at(library.get(), strings.sh_offset + entry.d_un.d_val, NAME_MAX));
      return text.substr(0, text.find('\0'));
    }
  }
  return "";
}

}  // namespace sandboxd::loader
