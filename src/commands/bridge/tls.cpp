#include "commands/bridge/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kRecordBytes = 16 * kKiB;

std::unexpected<Error> cannot_load(const char* what, const std::string& path) {
  const unsigned long error = ::ERR_get_error();
  const char* reason = ::ERR_reason_error_string(error);
  const std::string cause = ERR_SYSTEM_ERROR(error) ? errno_text(ERR_GET_REASON(error))
                            : reason != nullptr     ? reason
                                                    : "it is not valid";
  return fail("cannot load " + in_quotes(path) + " as " + what + ": " + cause);
}

TlsContext new_context() {
  ::ERR_clear_error();
  TlsContext context(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  ::SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  return context;
}

}  // namespace

Result<TlsContext> load_tls(const std::string& certificate_file, const std::string& key_file) {
  TlsContext context = new_context();
  // OpenSSL would otherwise ask the terminal.
  ::SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (::SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) != 1) {
    return cannot_load("a certificate in PEM", certificate_file);
  }
  if (::SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      ::SSL_CTX_check_private_key(context.get()) != 1) {
    return cannot_load("the certificate's key, in PEM without a passphrase", key_file);
  }
  return context;
}

Result<TlsContext> load_trust(const std::string& ca_file) {
  TlsContext context = new_context();
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  const int loaded = ca_file.empty() ? ::SSL_CTX_set_default_verify_paths(context.get())
                                     : ::SSL_CTX_load_verify_file(context.get(), ca_file.c_str());
  if (loaded != 1) return cannot_load("certificates in PEM", ca_file);
  return context;
}

TlsFilter::TlsFilter(const TlsContext& context) : tls_(::SSL_new(context.get()), ::SSL_free) {
  if (!tls_) throw std::bad_alloc();
  ::SSL_set_bio(tls_.get(), ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
  ::SSL_set_accept_state(tls_.get());
}

TlsFilter::TlsFilter(const TlsContext& context, const std::string& host) : TlsFilter(context) {
  ::SSL_set_connect_state(tls_.get());
  if (::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(tls_.get()), host.c_str()) != 1) {
    if (::SSL_set1_host(tls_.get(), host.c_str()) != 1) throw std::bad_alloc();
    SSL_set_tlsext_host_name(tls_.get(), host.c_str());
  }
  ::SSL_do_handshake(tls_.get());
}

bool TlsFilter::is_established() const { return ::SSL_is_init_finished(tls_.get()) == 1; }

std::string TlsFilter::certificate_problem() const {
  const long result = ::SSL_get_verify_result(tls_.get());
  return result == X509_V_OK ? "" : ::X509_verify_cert_error_string(result);
}

bool TlsFilter::decrypt(std::string_view received, std::string& plain) {
  ::BIO_write(::SSL_get_rbio(tls_.get()), received.begin(), static_cast<int>(received.size()));
  ::ERR_clear_error();
  while (true) {
    std::array<char, kRecordBytes> record;
    const int size = ::SSL_read(tls_.get(), record.data(), record.size());
    if (size <= 0) return ::SSL_get_error(tls_.get(), size) == SSL_ERROR_WANT_READ;
    plain.append(record.data(), static_cast<std::size_t>(size));
  }
}

// A record at a time, since a memory BIO keeps the largest size that it has had.
std::string TlsFilter::encrypt(std::string_view plain) {
  std::string sent;
  do {
    const std::string_view record = plain.substr(0, kRecordBytes);
    plain.remove_prefix(record.size());
    if (!record.empty()) ::SSL_write(tls_.get(), record.begin(), static_cast<int>(record.size()));
    BIO* output = ::SSL_get_wbio(tls_.get());
    const std::size_t before = sent.size();
    sent.resize(before + ::BIO_ctrl_pending(output));
    ::BIO_read(output, sent.data() + before, static_cast<int>(sent.size() - before));
  } while (!plain.empty());
  return sent;
}

std::string TlsFilter::close_notify() {
  ::SSL_shutdown(tls_.get());
  return encrypt({});
}

}  // namespace sandboxd
