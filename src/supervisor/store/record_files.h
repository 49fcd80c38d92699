#pragma once

#include "base/codec/json.h"
#include "contract/field.h"

// The small files in which snapshots, volumes and the switches are recorded. All of these block.
namespace sandboxd {

// In one step, and with its format's version. Without `syncs` it outlives only a crash of the daemon.
Result<> write_record_file(int folder, const std::string& name, const Json& content, bool syncs = true);
Result<> sync_record_file(int folder, const std::string& name);
// As one is if the host has crashed before it was synced.
bool is_empty_file(int folder, const std::string& name);
Checked<Json> read_record_file(int folder, const std::string& name);
// What it takes of the host's disk.
Result<std::uint64_t> measure_disk(int folder, const std::string& id);
// A file that is missing is no failure.
Result<> remove_files(int folder, const std::string& id, std::initializer_list<const char*> suffixes);

}  // namespace sandboxd
