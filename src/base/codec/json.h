#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/codec/json_fwd.h"
#include "base/sys/result.h"

namespace sandboxd {

inline constexpr std::size_t kMaxMessageBytes = std::size_t{64} << 20U;
// The largest piece of a file in one message. It still fits in a message where every byte needs escaping.
inline constexpr std::size_t kMaxPieceBytes = std::size_t{8} << 20U;
inline constexpr std::size_t kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonValues = 1'000'000;

// Refuses repeated keys. Fails with code E2BIG past the limits on depth and values.
// `early_id` gets the member "id" of the outermost object, if that came before the fault.
// A value that is to be sent on inside `outer_levels` others may be that much less deep.
Result<Json> parse_json(std::string_view text, Json* early_id = nullptr, std::size_t outer_levels = 0);
// For what a daemon has sent, which may hold a job's own JSON: any number of values, in linear time.
Result<Json> parse_answer(std::string_view text);
// On one line unless `indent` is given. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& value, int indent = -1);

// The contract's *content*: a string, or {"base64": ...} for bytes that are not UTF-8.
Json to_content(std::string_view bytes);
std::optional<std::string> from_content(const Json& content);
// N, if `holder` has the content {"raw": N}. That many bytes then follow the message's line.
std::optional<std::uint64_t> raw_size(const Json& holder);
// An integer where the number is whole, so that 30 does not read 30.0.
Json json_number(double number);
// To the microsecond.
double in_ms(std::chrono::nanoseconds time);

}  // namespace sandboxd
