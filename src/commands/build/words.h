#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/codec/text.h"
#include "base/sys/result.h"

namespace sandboxd::build {

inline constexpr std::string_view kBlanks = " \t\r\v\f";

std::string lower_case(std::string_view text);
// Without a byte order mark, and without line breaks of either kind.
std::vector<std::string_view> lines_of(std::string_view text);
// Takes the first word off `text`, with its quotes and escapes as they are written.
std::string take_word(std::string_view& text, char escape);
std::vector<std::string> words_of(std::string_view text, char escape);

enum class Quotes : bool { are_syntax, are_text };

// Replaces $NAME and ${NAME}, with Docker's modifiers, and takes out escapes and quotes.
Result<std::string> substitute(std::string_view text, const std::map<std::string, std::string>& variables,
                               char escape, Quotes quotes = Quotes::are_syntax);

}  // namespace sandboxd::build
