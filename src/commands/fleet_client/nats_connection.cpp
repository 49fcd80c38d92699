#include "commands/fleet_client/nats_connection.h"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <thread>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/field.h"

namespace sandboxd::fleet {

struct NatsConnection::Relay {
  std::mutex mutex;
  Events events;
};

namespace {

constexpr auto kAnswerTime = 3s;
constexpr auto kMaxRetryTime = 15s;
// Before 3.8, libnats leaves out a signature whose first byte is zero, so 1 login in 256 with a .creds file
// is refused. Each attempt signs a new nonce.
constexpr int kSignedLoginAttempts = 4;

// JetStream's refusals that say nothing of the request, which may be sent again.
constexpr std::array kPassingErrors{
    10008,  // there is no leader
    10118,  // the stream's servers are away
    10158,  // a message with this id is being replicated, and may yet be lost
    10163,  // the leader has not caught up, and cannot tell whether the subject is taken
    10164,  // a message on this subject is being replicated, and may yet be lost
    10167,  // the stream's queue of incoming messages is full
};

// libnats may call back after a connection is destroyed, so what it points to is never freed.
NatsConnection::Relay* new_relay() {
  static std::mutex mutex;
  static auto* const kRelays = new std::list<NatsConnection::Relay>;
  const std::scoped_lock lock(mutex);
  return &kRelays->emplace_back();
}

void relay(void* closure, auto event, auto&&... arguments) {
  auto& to = *static_cast<NatsConnection::Relay*>(closure);
  const std::scoped_lock lock(to.mutex);
  if (to.events.*event) (to.events.*event)(std::forward<decltype(arguments)>(arguments)...);
}

Result<> checked(natsStatus status) {
  if (status == NATS_OK) return {};
  natsStatus last = NATS_OK;
  const char* detail = nats_GetLastError(&last);
  std::string text = detail != nullptr && last == status ? detail : natsStatus_GetText(status);
  // It starts with the place in libnats's source.
  if (text.starts_with('(')) text.erase(0, text.find(": ") + 2);
  return std::unexpected(Error{printable(text), ENOTCONN});
}

std::string last_error(natsConnection* connection) {
  const char* text = nullptr;
  const natsStatus status = natsConnection_GetLastError(connection, &text);
  return printable(text != nullptr && *text != '\0' ? text : natsStatus_GetText(status));
}

Result<> set_callbacks(natsOptions* options, NatsConnection::Relay* closure) {
  using Events = NatsConnection::Events;
  const auto lost = [](natsConnection* connection, void* to) {
    if (natsConnection_IsClosed(connection)) return;
    relay(to, &Events::notice, "lost the connection to NATS; waiting for it");
  };
  const auto back = [](natsConnection*, void* to) {
    relay(to, &Events::notice, "connected to NATS again");
    relay(to, &Events::reconnected);
  };
  const auto closed = [](natsConnection* connection, void* to) {
    relay(to, &Events::refused, "NATS closed the connection: " + last_error(connection));
  };
  const auto failed = [](natsConnection* connection, natsSubscription*, natsStatus status, void* to) {
    const auto event = status == NATS_NOT_PERMITTED ? &Events::refused : &Events::notice;
    relay(to, event, "NATS says: " + last_error(connection));
  };
  TRY(checked(natsOptions_SetDisconnectedCB(options, lost, closure)));
  TRY(checked(natsOptions_SetReconnectedCB(options, back, closure)));
  TRY(checked(natsOptions_SetClosedCB(options, closed, closure)));
  return checked(natsOptions_SetErrorHandler(options, failed, closure));
}

Result<> set_login(natsOptions* options, const std::string& file) {
  std::string text = TRY(read_file(file, AT_FDCWD, 64 * kKiB));
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  text.erase(0, text.find_first_not_of("\r\n"));
  text.erase(text.find_last_not_of("\r\n") + 1);
  // libnats puts it into JSON as it is.
  const auto escaped = [](const std::string& part) {
    const std::string quoted = to_text(part);
    return quoted.substr(1, quoted.size() - 2);
  };
  if (text.empty() || text.contains('\n')) {
    return fail(file + " must have one line: USER:PASSWORD, or a token");
  }
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos) return checked(natsOptions_SetToken(options, escaped(text).c_str()));
  return checked(natsOptions_SetUserInfo(options, escaped(text.substr(0, colon)).c_str(),
                                         escaped(text.substr(colon + 1)).c_str()));
}

Result<> set_security(natsOptions* options, const NatsOptions& given) {
  for (const std::string& file : {given.credentials, given.authority, given.certificate, given.private_key}) {
    if (!file.empty()) TRY(open_at(AT_FDCWD, file, O_RDONLY));
  }
  if (!given.login.empty()) TRY(set_login(options, given.login));
  if (!given.credentials.empty()) {
    TRY(checked(natsOptions_SetUserCredentialsFromFiles(options, given.credentials.c_str(), nullptr)));
  }
  if (!given.authority.empty()) {
    TRY(checked(natsOptions_LoadCATrustedCertificates(options, given.authority.c_str())));
  }
  if (!given.certificate.empty()) {
    TRY(checked(
        natsOptions_LoadCertificatesChain(options, given.certificate.c_str(), given.private_key.c_str())));
  }
  // libnats itself would speak plain text to a tls:// address.
  const bool needs_tls =
      given.url.contains("tls://") || !given.authority.empty() || !given.certificate.empty();
  return needs_tls ? checked(natsOptions_SetSecure(options, true)) : Result<>();
}

// Without their passwords.
std::string hosts_of(const std::vector<std::string>& urls) {
  std::string hosts;
  for (const std::string& url : urls) hosts += (hosts.empty() ? "" : ", ") + url.substr(url.rfind('@') + 1);
  return printable(hosts);
}

using OwnedMessage = std::unique_ptr<natsMsg, Destroyer<natsMsg_Destroy>>;

Result<OwnedMessage> compose(const std::string& subject, std::string_view body, const Headers& headers,
                             const std::string& reply) {
  natsMsg* made = nullptr;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  TRY(checked(natsMsg_Create(&made, subject.c_str(), reply.empty() ? nullptr : reply.c_str(), body.data(),
                             static_cast<int>(body.size()))));
  OwnedMessage message(made);
  for (const auto& [name, value] : headers) {
    TRY(checked(natsMsgHeader_Set(made, name.c_str(), value.c_str())));
  }
  return message;
}

std::unexpected<Error> not_connected() { return std::unexpected(Error{"NATS is not connected", ENOTCONN}); }

}  // namespace

std::string_view Message::subject() const { return natsMsg_GetSubject(message_.get()); }

std::string Message::reply() const {
  const char* subject = natsMsg_GetReply(message_.get());
  return subject != nullptr ? subject : "";
}

std::string_view Message::body() const {
  return {natsMsg_GetData(message_.get()), static_cast<std::size_t>(natsMsg_GetDataLength(message_.get()))};
}

std::string Message::header(const char* name) const {
  const char* value = nullptr;
  return natsMsgHeader_Get(message_.get(), name, &value) == NATS_OK ? value : "";
}

std::optional<Message> Inbox::next(std::chrono::steady_clock::time_point until) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - std::chrono::steady_clock::now());
  natsMsg* message = nullptr;
  if (natsSubscription_NextMsg(&message, subscription.get(), std::max(left, 1ms).count()) != NATS_OK) {
    return {};
  }
  return Message(message);
}

NatsConnection::NatsConnection(Events events) : relay_(new_relay()) { relay_->events = std::move(events); }

NatsConnection::~NatsConnection() {
  const std::scoped_lock lock(relay_->mutex);
  relay_->events = {};
}

Result<> NatsConnection::connect(const NatsOptions& options, const std::string& name) {
  if (!is_plain_name(options.fleet) || options.fleet.contains('.')) {
    return fail("--fleet must be up to 64 letters, digits, '_' and '-', starting with a letter or digit");
  }
  const std::vector<std::string> urls = split(options.url, ',');
  if (urls.empty()) return fail("--nats needs an address, such as nats://HOST:4222");
  std::vector<const char*> servers;
  for (const std::string& url : urls) {
    if (url.contains("://") && !url.starts_with("nats://") && !url.starts_with("tls://")) {
      return fail("--nats takes addresses that start with nats:// or tls://");
    }
    // The address before it would be the start of a password, and shown in an error.
    if (!servers.empty() && url.contains('@') && !url.contains("://")) {
      return fail(
          "a comma in --nats starts another nats:// address; put a password that has one in --nats-login");
    }
    servers.push_back(url.c_str());
  }
  natsOptions* raw = nullptr;
  TRY(checked(natsOptions_Create(&raw)));
  const std::unique_ptr<natsOptions, Destroyer<natsOptions_Destroy>> owned(raw);
  for (const natsStatus status : {
           natsOptions_SetServers(raw, servers.data(), static_cast<int>(servers.size())),
           natsOptions_SetName(raw, name.c_str()), natsOptions_SetTimeout(raw, 10'000),
           natsOptions_SetMaxReconnect(raw, -1), natsOptions_SetReconnectWait(raw, 250),
           natsOptions_SetPingInterval(raw, 10'000), natsOptions_SetWriteDeadline(raw, 30'000),
           natsOptions_SetFailRequestsOnDisconnect(raw, true),
           natsOptions_SetSendAsap(raw, true),               // or each message waits 1 ms
           natsOptions_UseGlobalMessageDelivery(raw, true),  // or each subscription has a thread
       }) {
    TRY(checked(status));
  }
  TRY(set_callbacks(raw, relay_));
  TRY(set_security(raw, options));
  natsConnection* connection = nullptr;
  int attempts_left = options.credentials.empty() ? 1 : kSignedLoginAttempts;
  natsStatus status = NATS_CONNECTION_AUTH_FAILED;
  while (status == NATS_CONNECTION_AUTH_FAILED && attempts_left-- > 0) {
    status = natsConnection_Connect(&connection, raw);
  }
  TRY(during("connect to NATS at " + hosts_of(urls), checked(status)));
  connection_.reset(connection);
  return {};
}

bool NatsConnection::is_connected() const {
  return natsConnection_Status(connection_.get()) == NATS_CONN_STATUS_CONNECTED;
}

bool NatsConnection::is_closed() const { return natsConnection_IsClosed(connection_.get()); }

std::size_t NatsConnection::max_body_bytes() const {
  const auto max_bytes = static_cast<std::size_t>(natsConnection_GetMaxPayload(connection_.get()));
  return std::clamp<std::size_t>(max_bytes, 2 * kKiB, 513 * kKiB) - kKiB;
}

Result<Subscription> NatsConnection::subscribe(const std::string& subject) const {
  const auto deliver = [](natsConnection*, natsSubscription*, natsMsg* message, void* to) {
    relay(to, &Events::message, Message(message));
  };
  natsSubscription* made = nullptr;
  TRY(checked(natsConnection_Subscribe(&made, connection_.get(), subject.c_str(), deliver, relay_)));
  return Subscription(made);
}

Result<Inbox> NatsConnection::open_inbox() const {
  const std::string prefix = new_inbox_prefix();
  natsSubscription* made = nullptr;
  TRY(checked(natsConnection_SubscribeSync(&made, connection_.get(), (prefix + "*").c_str())));
  Inbox inbox{prefix, Subscription(made)};
  TRY(checked(natsSubscription_SetPendingLimits(made, -1, -1)));
  return inbox;
}

Result<> NatsConnection::publish(const std::string& subject, std::string_view body, const Headers& headers,
                                 const std::string& reply) const {
  // libnats would keep it, and send it when it is stale.
  if (!is_connected()) return not_connected();
  const OwnedMessage message = TRY(compose(subject, body, headers, reply));
  return checked(natsConnection_PublishMsg(connection_.get(), message.get()));
}

Result<Message> NatsConnection::request_once(const std::string& subject, std::string_view body,
                                             const Headers& headers) const {
  const OwnedMessage message = TRY(compose(subject, body, headers, {}));
  natsMsg* answer = nullptr;
  const Result<> asked =
      is_connected()
          ? checked(natsConnection_RequestMsg(&answer, connection_.get(), message.get(), kAnswerTime / 1ms))
          : not_connected();
  if (asked) return Message(answer);
  return std::unexpected(Error{"ask NATS for " + subject + ": " + asked.error().message, ENOTCONN});
}

template <class T>
Result<T> NatsConnection::with_retries(const std::function<Result<T>()>& attempt) const {
  const auto until = std::chrono::steady_clock::now() + kMaxRetryTime;
  while (true) {
    Result<T> answer = attempt();
    if (answer || answer.error().code != ENOTCONN) return answer;
    if (!retries_ || is_closed() || std::chrono::steady_clock::now() > until) return answer;
    std::this_thread::sleep_for(100ms);
  }
}

Result<Message> NatsConnection::request(const std::string& subject, std::string_view body,
                                        const Headers& headers) const {
  return with_retries<Message>([&] { return request_once(subject, body, headers); });
}

Result<Json> NatsConnection::call(const std::string& subject, std::string_view body,
                                  const Headers& headers) const {
  return with_retries<Json>(
      [&]() -> Result<Json> { return read_jetstream_answer(TRY(request_once(subject, body, headers))); });
}

void NatsConnection::flush() const {
  if (is_connected()) natsConnection_FlushTimeout(connection_.get(), kAnswerTime / 1ms);
}

Result<Json> read_jetstream_answer(const Message& answer) {
  Result<Json> parsed = parse_json(answer.body());
  if (!parsed || !parsed->is_object()) return std::unexpected(Error{"JetStream does not answer", ENOTCONN});
  const Field error = Field(*parsed, "the answer")["error"];
  if (!error) return parsed;
  const auto code = static_cast<int>(error["err_code"].whole(0, INT32_MAX).value_or(0));
  return std::unexpected(Error{"JetStream says: " + printable(error["description"].text().value_or("")),
                               std::ranges::count(kPassingErrors, code) > 0 ? ENOTCONN : code});
}

std::string new_inbox_prefix() { return "_INBOX." + random_hex(12) + "."; }

}  // namespace sandboxd::fleet
