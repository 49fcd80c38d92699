#include "commands/mcp/display_text.h"

#include <algorithm>
#include <array>

namespace sandboxd::mcp {
namespace {

struct DrawingKind {
  std::string_view sign, name;
};

// By the start of the MIME type.
constexpr auto kDrawingTypes = std::to_array<DrawingKind>({{"application/vnd.plotly", "a Plotly figure"},
                                                           {"application/vnd.vegalite", "a Vega-Lite chart"},
                                                           {"application/vnd.vega", "a Vega chart"},
                                                           {"application/vnd.jupyter.widget", "a widget"},
                                                           {"application/javascript", "JavaScript"},
                                                           {"application/pdf", "a PDF"},
                                                           {"image/svg+xml", "an SVG picture"},
                                                           {"audio/", "audio"},
                                                           {"video/", "a video"}});

// By a tag in the HTML.
constexpr auto kDrawingTags = std::to_array<DrawingKind>({{"<audio", "audio"},
                                                          {"<video", "a video"},
                                                          {"<iframe", "an embedded page"},
                                                          {"<svg", "an SVG picture"},
                                                          {"<img", "HTML with a picture"},
                                                          {"<script", "HTML with a script"}});

std::string form_text(const Json& forms, const std::string& type) {
  const auto form = forms.find(type);
  if (form == forms.end()) return "";
  return form->is_string() ? form->get<std::string>() : to_text(*form);
}

bool is_text_type(std::string_view type) { return type.starts_with("text/") || type == "application/json"; }

// Empty if the display is only text.
std::string drawing_in(const Json& forms) {
  for (const auto& [start, name] : kDrawingTypes) {
    for (const auto& form : forms.items()) {
      if (form.key().starts_with(start)) return std::string(name);
    }
  }
  const std::string html = form_text(forms, "text/html");
  for (const auto& [tag, name] : kDrawingTags) {
    if (html.contains(tag)) return std::string(name);
  }
  for (const auto& form : forms.items()) {
    if (!is_text_type(form.key())) return form.key() + " that is neither text nor a picture";
  }
  return "";
}

// Such as <IPython.core.display.HTML object>, or <Styler at 0x7f00>.
bool is_default_repr(std::string_view text) {
  return text.starts_with('<') && text.ends_with('>') && !text.contains('\n') &&
         (text.ends_with(" object>") || text.contains(" at 0x"));
}

// Leaves out what is between each `start` and the next `end`.
std::string hollowed(std::string_view text, std::string_view start, std::string_view end) {
  std::string kept;
  for (std::size_t at = text.find(start); at != std::string_view::npos; at = text.find(start)) {
    kept.append(text.substr(0, at + start.size())).append("...");
    text.remove_prefix(std::min(text.find(end, at + start.size()), text.size()));
  }
  return kept.append(text);
}

// Scripts, styles and embedded files would crowd out the words.
std::string readable_html(std::string html) {
  for (const auto& [start, end] : {std::pair{"<script", "</script>"},
                                   {"<style", "</style>"},
                                   {"<svg", "</svg>"},
                                   {"\"data:", "\""},
                                   {"'data:", "'"}}) {
    html = hollowed(html, start, end);
  }
  return html;
}

std::string content_of(const Json& forms) {
  if (std::string markdown = form_text(forms, "text/markdown"); !markdown.empty()) return markdown;
  std::string plain = form_text(forms, "text/plain");
  if (!plain.empty() && !is_default_repr(plain)) return plain;
  for (const char* type : {"text/latex", "application/json"}) {
    if (forms.contains(type)) return form_text(forms, type);
  }
  if (forms.contains("text/html")) return readable_html(form_text(forms, "text/html"));
  for (const auto& form : forms.items()) {
    if (is_text_type(form.key()) && form.key() != "text/plain") return form_text(forms, form.key());
  }
  return plain;
}

}  // namespace

std::string display_text(const Json& forms) {
  if (forms.empty()) return "[a display that could not be read]";
  std::string content = content_of(forms);
  const std::string drawing = drawing_in(forms);
  if (drawing.empty()) return content;
  return "[" + drawing + ", which cannot be shown here]" + (content.empty() ? "" : "\n" + content);
}

}  // namespace sandboxd::mcp
