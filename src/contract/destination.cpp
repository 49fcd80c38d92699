#include "contract/destination.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <ranges>

namespace sandboxd {
namespace {

struct Block {
  const char* first;
  unsigned bits;
};

// IANA's special-purpose registries, and multicast. Of IPv6 only 2000::/3 can be public at all.
constexpr std::array<Block, 19> kSpecialBlocks{{{"0.0.0.0", 8},
                                                {"10.0.0.0", 8},
                                                {"100.64.0.0", 10},
                                                {"127.0.0.0", 8},
                                                {"169.254.0.0", 16},
                                                {"172.16.0.0", 12},
                                                {"192.0.0.0", 24},
                                                {"192.0.2.0", 24},
                                                {"192.88.99.0", 24},
                                                {"192.168.0.0", 16},
                                                {"198.18.0.0", 15},
                                                {"198.51.100.0", 24},
                                                {"203.0.113.0", 24},
                                                {"224.0.0.0", 3},
                                                {"168.63.129.16", 32},  // Azure's host agent
                                                {"2001::", 23},
                                                {"2001:db8::", 32},
                                                {"2002::", 16},
                                                {"3fff::", 20}}};

bool is_in_block(const Address& address, Block block) {
  const Address first = Address::parse(block.first).value_or(Address{});
  for (unsigned bit = 0; bit < block.bits; ++bit) {
    if (((address.bytes.at(bit / 8) ^ first.bytes.at(bit / 8)) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return address.is_v6 == first.is_v6;
}

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::optional<std::string> canonical_name(std::string_view text) {
  constexpr std::size_t kMaxHost = 253;
  constexpr std::size_t kMaxLabel = 63;
  if (text.ends_with('.')) text.remove_suffix(1);
  std::string name = in_lower_case(text);
  if (name.size() > kMaxHost ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return std::nullopt;
  }
  for (const auto label : std::views::split(name, '.')) {
    if (label.empty() || label.size() > kMaxLabel) return std::nullopt;
  }
  // A resolver would read 127.1, 0x7f.1 or 2130706433 as an address.
  const std::string_view last = std::string_view(name).substr(name.rfind('.') + 1);
  if (last.starts_with("0x") || last.find_first_not_of("0123456789") == std::string_view::npos) {
    return std::nullopt;
  }
  return name;
}

std::optional<std::string> canonical_host(std::string_view text) {
  const bool is_bracketed = text.starts_with('[') && text.ends_with(']');
  const auto address = Address::parse(std::string(is_bracketed ? text.substr(1, text.size() - 2) : text));
  if (!address) return canonical_name(text);
  return address->is_v6 == is_bracketed ? std::optional(address->text()) : std::nullopt;
}

}  // namespace

std::optional<Address> Address::parse(const std::string& text) {
  Address address{.is_v6 = text.contains(':')};
  if (text.contains('\0') ||
      ::inet_pton(address.is_v6 ? AF_INET6 : AF_INET, text.c_str(), address.bytes.data()) != 1) {
    return std::nullopt;
  }
  return address;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> written{};
  return ::inet_ntop(is_v6 ? AF_INET6 : AF_INET, bytes.data(), written.data(), written.size());
}

bool Address::is_loopback() const {
  return is_in_block(*this, {"127.0.0.0", 8}) || is_in_block(*this, {"::1", 128});
}

bool Address::is_public() const {
  const bool is_isatap = (bytes[8] | 2U) == 2 && bytes[9] == 0 && bytes[10] == 0x5e && bytes[11] == 0xfe;
  if (is_v6 && (is_isatap || !is_in_block(*this, {"2000::", 3}))) return false;
  return std::ranges::none_of(kSpecialBlocks, [this](Block block) { return is_in_block(*this, block); });
}

std::optional<std::uint16_t> parse_port(std::string_view digits) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  return error == std::errc{} && end == digits.end() ? std::optional(port) : std::nullopt;
}

std::optional<Destination> Destination::parse(std::string_view text, std::uint16_t usual_port) {
  std::uint16_t port = usual_port;
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    const std::optional<std::uint16_t> given = parse_port(text.substr(colon + 1));
    if (!given) return std::nullopt;
    port = *given;
    text = text.substr(0, colon);
  }
  auto host = canonical_host(text);
  return host && port != 0 ? std::optional(Destination{std::move(*host), port}) : std::nullopt;
}

std::optional<Destination> Destination::parse_pattern(std::string_view text) {
  if (!text.starts_with("*.") && !text.starts_with("*:")) return parse(text);
  auto pattern = parse("x" + std::string(text.substr(1)));
  if (!pattern || (text.starts_with("*.") && pattern->host == "x")) return std::nullopt;
  pattern->host.front() = '*';
  return pattern;
}

std::string Destination::text() const {
  return (host.contains(':') ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

bool Destination::covers(const Destination& other) const {
  if (port != other.port) return false;
  if (host.starts_with("*.")) return other.host.ends_with(std::string_view(host).substr(1));
  return host == "*" || host == other.host;
}

std::optional<Url> Url::parse(std::string_view text) {
  const std::size_t separator = text.find("://");
  const std::string scheme = in_lower_case(text.substr(0, separator));
  if (separator == std::string_view::npos || (scheme != "http" && scheme != "https")) return std::nullopt;
  text.remove_prefix(separator + 3);
  const std::string_view whole = text.substr(0, text.find_first_of("/?#"));
  const std::size_t host_at = whole.rfind('@') + 1;
  Url url{.is_secure = scheme == "https",
          .credentials = std::string(whole.substr(0, host_at == 0 ? 0 : host_at - 1)),
          .authority = std::string(whole.substr(host_at)),
          .path = std::string(text.substr(whole.size()))};
  const auto destination = Destination::parse(url.authority, url.is_secure ? 443 : 80);
  if (!destination) return std::nullopt;
  url.destination = *destination;
  if (!url.path.starts_with('/')) url.path.insert(0, "/");
  return url;
}

}  // namespace sandboxd
