#pragma once

#include "base/codec/json.h"
#include "base/sys/fd.h"
#include "sandboxd/client.h"

namespace sandboxd::cli {

// Makes it if need be. Gives no fd for an empty path.
Result<Fd> open_output_folder(const std::string& path);

// A new file, so that it takes neither the run bits nor the other names of an old one, and is no link.
Result<Fd> create_anew(const Fd& folder, const std::string& name, mode_t mode);
// The same for a folder, which may be there already.
Result<Fd> enter_folder(const Fd& parent, const std::string& name);

// Writes a result's artifacts beneath `folder`, following no link. The daemon keeps its copy.
Result<> save_artifacts(Client& client, const Json& result, const Fd& folder, bool skips_script = false);
// Its displays too.
Result<> copy_outputs(Client& client, const Json& result, const Fd& folder, bool skips_script = false);
// The same, and then the daemon's copy of large artifacts is deleted.
Result<> save_outputs(Client& client, const Json& result, const Fd& folder, bool skips_script = false);
// On a terminal, says that there were some.
void warn_if_unsaved(const Json& result);

}  // namespace sandboxd::cli
