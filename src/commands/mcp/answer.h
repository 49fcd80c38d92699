#pragma once

#include <string>
#include <vector>

#include "base/codec/json.h"

namespace sandboxd::mcp {

// Of all the images of one answer. With base64 that is well within what MCP clients take as a message.
inline constexpr std::size_t kImageBytes = std::size_t{3} << 20U;
inline constexpr std::size_t kMaxImages = 8;

struct Image {
  std::string type, bytes;
};

// What a tool gives the model.
struct Answer {
  std::vector<std::string> texts;
  std::vector<Image> images;
  bool is_error = false;
  std::string cause;       // for the client's program; the model does not see it
  std::string new_handle;  // by which later calls name the sandbox that this one made
  Json attachment, link;   // a file for the user, as an embedded resource or a resource link

  // Older protocol versions have no resource links.
  [[nodiscard]] Json to_json(bool with_link) const;
};

// The MIME type of a picture that models read, by its first bytes. Empty for anything else.
std::string image_type(std::string_view bytes);

// From the result of session.run or session.exec. Its streams, displays and value share `text_bytes`.
Answer answer_from(const Json& result, std::size_t text_bytes, const std::string& advice);

}  // namespace sandboxd::mcp
