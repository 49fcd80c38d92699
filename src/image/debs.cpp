#include "image/debs.h"

#include "base/sys/files.h"
#include "image/digest.h"
#include "image/tool.h"

namespace sandboxd {

Result<Command> update_private_apt(const std::string& scratch) {
  // Lists of its own and an empty status: apt then fetches everything, and leaves the host's state alone.
  const std::string lists = scratch + "/lists";
  const std::string archives = scratch + "/archives";
  TRY(make_folders(lists + "/partial"));
  TRY(make_folders(archives + "/partial"));
  TRY(write_file(scratch + "/status", ""));
  // The host's hooks keep the host's own caches, and in containers delete what was downloaded.
  TRY(write_file(scratch + "/apt.conf",
                 "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
                 "#clear APT::Update::Post-Invoke-Success;\n"));
  Command options{"-q", "-c", scratch + "/apt.conf"};
  for (const std::string& option :
       Command{"Dir::State::Lists=" + lists, "Dir::State::status=" + scratch + "/status",
               "Dir::State::extended_states=" + scratch + "/extended_states", "Dir::Cache=" + scratch,
               "Dir::Cache::archives=" + archives, "Debug::NoLocking=1", "Acquire::Languages=none",
               "Acquire::Retries=3", "APT::Sandbox::User=root"}) {
    options.insert(options.end(), {"-o", option});
  }
  Command update{"apt-get", "update"};
  update.insert(update.begin() + 1, options.begin(), options.end());
  TRY(run_tool(update));
  return options;
}

Result<std::vector<std::string>> download_debs(const std::vector<std::string>& names,
                                               const std::string& scratch) {
  Command apt = TRY(update_private_apt(scratch));
  apt.insert(apt.begin(), "apt-get");
  apt.insert(apt.end(), {"install", "-qq", "--download-only", "--no-install-recommends"});
  apt.insert(apt.end(), names.begin(), names.end());
  TRY(run_tool(apt));

  const std::string archives = scratch + "/archives";
  std::vector<std::string> debs;
  for (const std::string& name : TRY(list_folder(archives))) {
    if (name.ends_with(".deb")) debs.push_back(archives + "/" + name);
  }
  return debs;
}

Result<Package> unpack_deb(const std::string& deb, const std::string& root) {
  // dpkg-deb --extract would replace the links /bin and /lib with folders.
  const std::string script =
      R"(dpkg-deb --fsys-tarfile "$1" | tar -x -C "$2" --keep-directory-symlink --no-same-owner )"
      "--exclude=./usr/share/man --exclude=./usr/share/info --exclude=./usr/share/locale";
  TRY(run_tool({"bash", "-o", "pipefail", "-c", script, "unpack", deb, root}));
  const std::vector<std::string> facts = split(
      TRY(ask_tool({"dpkg-deb", "--show", "--showformat=${Package} ${Version} ${source:Package}", deb})),
      ' ');
  if (facts.size() != 3) return fail(deb + " has no name or version");
  const std::string hash = TRY(sha256_of_file(TRY(open_at(AT_FDCWD, deb, O_RDONLY))));
  return Package{"deb", facts[0], facts[1], hash, "", facts[2] == facts[0] ? "" : facts[2]};
}

}  // namespace sandboxd
