#include "contract/keyring.h"

#include "contract/globs.h"

namespace sandboxd {
namespace {

template <class Key>
Result<Key> load_key(const Keyring::Reader& read, const std::string& field, const std::string& path,
                     bool is_secret) {
  return during(field + ": " + path, Key::parse(TRY(during(field, read(path, is_secret)))));
}

}  // namespace

Result<Keyring> Keyring::load(const Config& config, const Reader& read) {
  Keyring keys;
  for (const auto& [name, trusted] : config.trusted_keys) {
    PublicKey key = TRY(load_key<PublicKey>(read, "/trusted_keys/" + name + "/file", trusted.file, false));
    keys.signers.push_back({name, std::move(key), trusted.policies});
  }
  for (const std::string& file : config.store_key_files) {
    StoreKey key =
        TRY(load_key<StoreKey>(read, "/store_keys/" + std::to_string(keys.store_keys.size()), file, true));
    keys.store_keys.push_back(std::make_shared<StoreKey>(std::move(key)));
  }
  if (!config.audit.key_file.empty()) {
    keys.audit_key = TRY(load_key<PrivateKey>(read, "/audit/key_file", config.audit.key_file, true));
  }
  return keys;
}

const Keyring::Signer* Keyring::signer_for(const std::vector<std::string>& key_ids,
                                           const std::string& policy) const {
  const auto found = std::ranges::find_if(signers, [&](const Signer& signer) {
    return std::ranges::count(key_ids, signer.key.id()) > 0 && matches_any(signer.policies, policy);
  });
  return found != signers.end() ? &*found : nullptr;
}

}  // namespace sandboxd
