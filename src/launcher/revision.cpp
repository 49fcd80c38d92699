#include "launcher/revision.h"

#include <bit>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

std::map<std::string, std::string> paths_by_name(std::string_view list) {
  std::map<std::string, std::string> paths;
  for (const std::string& item : split(list, '\0')) {
    const std::size_t sign = item.find('=');
    paths[item.substr(0, sign)] = item.substr(sign + 1);
  }
  return paths;
}

}  // namespace

Result<Revision> Revision::from_report(const wire::RevisionLimits& limits, const Packet& report) {
  using Index = wire::LoaderReport;
  if (report.fds.size() != Index::kRevisionFds) return fail("a policy came without its files");
  std::vector<std::string> texts;
  for (const Fd& file : report.fds) texts.push_back(TRY(read_all(file.get(), 4 * kMiB)));
  // An image that has just been removed must not fail the other policies. The next load leaves it out.
  return Revision{.limits = limits,
                  .image = hold_folder(report.bytes).value_or(Fd()),
                  .filter = texts[Index::filter],
                  .warm_up = texts[Index::warm_up],
                  .gpu_places = texts[Index::gpu_places],
                  .runtime_path = texts[Index::runtime_path],
                  .policy_text = texts[Index::policy],
                  .gpu_parts = split(texts[Index::gpu_parts], '\0'),
                  .arguments = split(texts[Index::arguments], '\0'),
                  .environment = split(texts[Index::variables], '\0'),
                  .datasets = paths_by_name(texts[Index::datasets]),
                  .secrets = paths_by_name(texts[Index::secrets]),
                  .images = paths_by_name(texts[Index::images]),
                  .volumes = paths_by_name(texts[Index::volumes])};
}

Result<> Revision::check_limits(const wire::CgroupLimits& asked, std::uint64_t disk_mib,
                                std::uint64_t gpus) const {
  const auto is_within = [](std::uint64_t value, std::uint64_t ceiling) {
    return value > 0 && value <= ceiling;
  };
  const wire::CgroupLimits& ceilings = limits.ceilings;
  if (is_within(asked.memory_mib, ceilings.memory_mib) && is_within(asked.processes, ceilings.processes) &&
      is_within(asked.millicpus, ceilings.millicpus) && is_within(disk_mib, limits.max_disk_mib) &&
      std::cmp_less_equal(std::popcount(gpus), limits.max_gpus)) {
    return {};
  }
  return fail("the cell's limits are outside its policy's");
}

Result<DatasetPart> Revision::find_dataset(const std::string& asked) const {
  const std::vector<std::string> parts = split(asked, '/');
  const auto found = parts.empty() ? datasets.end() : datasets.find(parts.front());
  if (found == datasets.end()) return fail("the policy has no dataset \"" + asked + '"');
  return DatasetPart{found->first, found->second, {parts.begin() + 1, parts.end()}};
}

// The policy's own image has no path in the list.
Result<Fd> Revision::open_image(const std::string& digest) const {
  const auto found = images.find(digest);
  if (found == images.end()) return fail("its image has been removed, or its policy no longer allows it");
  return found->second.empty() ? duplicate(image.get()) : hold_folder(found->second);
}

Result<> Revision::check_layer(const std::string& key) const {
  const bool is_sha256 = key.size() == 64 && key.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (is_sha256 && limits.layers != wire::RevisionLimits::Layers::none) return {};
  return fail("the policy has no such layer");
}

}  // namespace sandboxd
