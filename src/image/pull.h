#pragma once

#include "image/import.h"

// Images come from registries through skopeo, with its credentials, mirrors and signature policy.
namespace sandboxd {

struct PullSource {
  std::string reference;  // as full_reference() writes it
  bool is_insecure = false;
  std::string auth_file;
};

// As full_reference(), for what a user has typed.
Result<std::string> parse_registry_reference(std::string_view text);
// "python-3.13-slim" for "docker.io/library/python:3.13-slim".
std::string name_for_reference(const std::string& reference);

// Downloads into `scratch` only the layers that are not stored.
Result<Manifest> pull_into(Importer& importer, const PullSource& source, const std::string& scratch);

}  // namespace sandboxd
