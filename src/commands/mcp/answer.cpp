#include "commands/mcp/answer.h"

#include <algorithm>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "commands/mcp/display_text.h"

namespace sandboxd::mcp {
namespace {

struct Section {
  std::string heading, text;
  std::uint64_t written = 0;  // more than the text, if the daemon has cut it
};

void add_line(std::string& text, std::string_view line) {
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  text += line;
}

// How long each may be. What the short ones leave goes to the long ones.
std::size_t fair_share(const std::vector<Section>& sections, std::size_t budget) {
  std::vector<std::size_t> sizes;
  for (const Section& section : sections) sizes.push_back(section.text.size());
  std::ranges::sort(sizes);
  std::size_t others = sizes.size();
  for (const std::size_t size : sizes) {
    if (size > budget / others) return budget / others;
    budget -= size;
    --others;
  }
  return SIZE_MAX;
}

std::string shortened(const Section& section, std::size_t max_bytes) {
  const std::string_view whole = section.text;
  if (whole.size() <= max_bytes) return section.text;
  const std::string_view head = without_partial_end(whole.substr(0, max_bytes / 2));
  const std::string_view tail = without_partial_start(whole.substr(whole.size() - (max_bytes / 2)));
  const std::uint64_t left_out = std::max(section.written, whole.size()) - head.size() - tail.size();
  std::string text(head);
  add_line(text, "[... " + std::to_string(left_out) + " bytes left out ...]\n");
  return text.append(tail);
}

// The forms are the code's own word, so a picture's type is taken from its bytes.
std::optional<Image> image_in(const Json& forms) {
  for (const char* claimed : {"image/png", "image/jpeg", "image/gif", "image/webp"}) {
    const auto form = forms.find(claimed);
    if (form == forms.end() || !form->is_string()) continue;
    std::string bytes = from_base64(form->get_ref<const std::string&>()).value_or("");
    std::string type = image_type(bytes);
    if (!type.empty()) return Image{std::move(type), std::move(bytes)};
  }
  return std::nullopt;
}

class ImageCollector {
 public:
  // Gives the bundle's text, unless it is a picture.
  std::string take(const Json& bundle) {
    std::optional<Image> image = image_in(bundle["data"]);
    if (!image) return display_text(bundle["data"]);
    // A figure that is the last expression is also a display.
    if (std::ranges::count(images, image->bytes, &Image::bytes) > 0) return "";
    if (images.size() == kMaxImages || image->bytes.size() > room_) {
      ++left_out;
      return "";
    }
    room_ -= image->bytes.size();
    images.push_back(std::move(*image));
    return "";
  }

  std::vector<Image> images;
  std::size_t left_out = 0;

 private:
  std::size_t room_ = kImageBytes;
};

}  // namespace

Json Answer::to_json(bool with_link) const {
  Json content = Json::array();
  for (const std::string& text : texts) content.push_back({{"type", "text"}, {"text", text}});
  for (const Image& image : images) {
    content.push_back({{"type", "image"}, {"data", to_base64(image.bytes)}, {"mimeType", image.type}});
  }
  if (!attachment.is_null()) content.push_back(attachment);
  if (with_link && !link.is_null()) content.push_back(link);
  Json result{{"content", std::move(content)}, {"isError", is_error}};
  if (!new_handle.empty()) {
    const std::string advice = "[to go on in this sandbox, give sandbox=" + in_quotes(new_handle) + "]";
    result["content"].push_back({{"type", "text"}, {"text", advice}});
    result["_meta"]["sandboxd/sandbox"] = new_handle;
  }
  if (!cause.empty()) result["_meta"]["sandboxd/cause"] = cause;
  return result;
}

std::string image_type(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "image/png";
  if (bytes.starts_with("\xff\xd8\xff")) return "image/jpeg";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "image/gif";
  if (bytes.size() > 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP") return "image/webp";
  return "";
}

Answer answer_from(const Json& result, std::size_t text_bytes, const std::string& advice) {
  ImageCollector collector;
  std::string displayed;
  for (const Json& bundle : result["displays"]) add_line(displayed, collector.take(bundle));
  const auto value = result.find("value");
  const std::vector<Section> sections{
      {"", result["stdout"], result["stdout_bytes"]},
      {"[displayed]\n", displayed},
      {"[value]\n", value != result.end() && !value->is_null() ? collector.take(*value) : ""},
      {"[stderr]\n", result["stderr"], result["stderr_bytes"]},
      {"[printed in the background]\n", result.value("background_output", "")}};

  const std::size_t share = fair_share(sections, text_bytes);
  std::string text;
  for (const Section& section : sections) {
    if (!section.text.empty()) add_line(text, section.heading + shortened(section, share));
  }
  if (const std::size_t missing = collector.left_out + result["skipped"].size(); missing > 0) {
    add_line(text, "[displays left out: " + std::to_string(missing) + "; show fewer or smaller ones]");
  }
  if (!advice.empty()) add_line(text, "[" + advice + "]");

  Answer answer{{}, std::move(collector.images), result["status"] != "ok"};
  if (const Json cause = result.value("cause", Json()); cause.is_string()) answer.cause = cause;
  if (!text.empty() || answer.images.empty()) answer.texts.push_back(text.empty() ? "[no output]" : text);
  return answer;
}

}  // namespace sandboxd::mcp
