#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandboxd {

struct Address {
  std::array<std::uint8_t, 16> bytes{};  // of which IPv4 uses the first four
  bool is_v6 = false;

  // Four decimal numbers, or IPv6 without brackets or a zone.
  static std::optional<Address> parse(const std::string& text);
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;
  // False for all that is special, and for every way of wrapping an IPv4 address in an IPv6 one.
  [[nodiscard]] bool is_public() const;
  bool operator==(const Address&) const = default;
};

// A host in canonical form, and a port. In a pattern the host may also be "*.NAME" or "*".
struct Destination {
  std::string host;  // a name in lower case without a final dot, or an Address's text
  std::uint16_t port = 0;

  // "HOST:PORT", with IPv6 in brackets. The port may be left out if there is a usual one.
  static std::optional<Destination> parse(std::string_view text, std::uint16_t usual_port = 0);
  static std::optional<Destination> parse_pattern(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::optional<Address> address() const { return Address::parse(host); }
  // By its text alone.
  [[nodiscard]] bool is_loopback() const {
    const std::optional<Address> literal = address();
    return literal ? literal->is_loopback() : host == "localhost";
  }
  // Whether all that `other` stands for is matched. "*.NAME" matches at any depth, but not NAME itself.
  [[nodiscard]] bool covers(const Destination& other) const;
  bool operator==(const Destination&) const = default;
};

// A decimal number from 0 to 65535, with nothing around it.
std::optional<std::uint16_t> parse_port(std::string_view digits);

// An http:// or https:// URL.
struct Url {
  bool is_secure = false;
  std::string credentials;  // as written before the "@"
  Destination destination;
  std::string authority;  // its host and port as written
  std::string path;       // with the query

  static std::optional<Url> parse(std::string_view text);
};

}  // namespace sandboxd
