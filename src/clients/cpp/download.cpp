#include "clients/cpp/download.h"

namespace sandboxd {

Download Download::of_artifact(const std::string& id, const Json& artifact, bool keeps) {
  Download download;
  download.params_ = {{"id", id}, {"path", artifact.at("path")}, {"keep", keeps}};
  download.size_ = artifact.at("size").get<std::uint64_t>();
  download.is_artifact_ = true;
  return download;
}

Download Download::of_session_file(const std::string& id, const std::string& path, const std::string& user) {
  Download download;
  download.params_ = {{"id", id}, {"path", path}};
  if (!user.empty()) download.params_["user"] = user;
  return download;
}

Result<std::string> Download::read(Client& client) { return take(client.call(method(), params())); }

Json Download::params(std::size_t max_bytes) const {
  Json params = params_;
  params.update({{"offset", offset_}, {"length", max_bytes}, {"raw", true}});
  return params;
}

Result<std::string> Download::take(Json result) {
  const auto size_now = result.at("size").get<std::uint64_t>();
  if (!size_) size_ = size_now;
  if (is_artifact_ && size_now != size_) return fail("the stored copy is damaged");
  std::string bytes = std::move(result.at("content").get_ref<std::string&>());
  offset_ += bytes.size();
  is_done_ = result.at("eof").get<bool>() || offset_ >= size() || bytes.empty();
  if (is_done_ && offset_ < size()) return fail("it became shorter while it was being read");
  return bytes;
}

}  // namespace sandboxd
