#pragma once

#include <cstdlib>
#include <string_view>

// What targets.cpp shares with the targets that have files of their own.
namespace sandboxd {

inline void require(bool holds) {
  if (!holds) std::abort();
}

void fuzz_proxy_http(std::string_view bytes);
void fuzz_gateway_http(std::string_view bytes);
void fuzz_gateway_body(std::string_view bytes);
void fuzz_websocket(std::string_view bytes);
void fuzz_guest(std::string_view bytes);
void fuzz_launcher(std::string_view bytes);
void fuzz_comparison(std::string_view bytes);
void fuzz_dockerfile(std::string_view bytes);
void fuzz_mcp(std::string_view bytes);

}  // namespace sandboxd
