#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>

// The fields of a message: 8 bytes for each number, and for each text its size and then its bytes.
namespace sandboxd {
namespace packing {

template <class Number>
void put(std::string& bytes, const Number& value) {
  const auto wide = static_cast<std::int64_t>(value);
  bytes.append(reinterpret_cast<const char*>(&wide), sizeof wide);
}

inline void put(std::string& bytes, const std::string& text) {
  put(bytes, text.size());
  bytes += text;
}

template <class Number>
bool take(std::string_view& bytes, Number& value) {
  std::int64_t wide = 0;
  if (bytes.size() < sizeof wide) return false;
  std::memcpy(&wide, bytes.data(), sizeof wide);
  bytes.remove_prefix(sizeof wide);
  value = static_cast<Number>(wide);
  return static_cast<std::int64_t>(value) == wide;
}

inline bool take(std::string_view& bytes, std::string& text) {
  std::size_t size = 0;
  if (!take(bytes, size) || size > bytes.size()) return false;
  text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

}  // namespace packing

template <class... Values>
std::string pack(const std::tuple<Values...>& fields) {
  std::string bytes;
  std::apply([&](const auto&... value) { (packing::put(bytes, value), ...); }, fields);
  return bytes;
}

// Gives false if one is missing, or too large for its type. More may follow them, from a later release.
template <class... Values>
[[nodiscard]] bool unpack(std::string_view bytes, const std::tuple<Values&...>& fields) {
  return std::apply([&](auto&... value) { return (packing::take(bytes, value) && ...); }, fields);
}

}  // namespace sandboxd
