#pragma once

#include "commands/fleet_client/nats_connection.h"

namespace sandboxd::fleet {

// A fleet's streams, consumers and subjects, as docs/reference/fleet.md gives them.
struct Layout {
  std::string fleet;

  [[nodiscard]] std::string jobs_stream() const { return fleet + "_jobs"; }
  [[nodiscard]] std::string results_stream() const { return fleet + "_results"; }
  [[nodiscard]] std::string batches_stream() const { return fleet + "_batches"; }
  [[nodiscard]] std::string objects_stream() const { return "OBJ_" + fleet; }

  // A policy's name as one part of a subject, and as the name of its consumer.
  static std::string token(std::string policy);
  [[nodiscard]] std::string job(const std::string& policy, const std::string& id) const;
  [[nodiscard]] std::string result(const std::string& id) const { return fleet + ".results." + id; }
  // Where the server repeats a result that it has stored.
  [[nodiscard]] std::string done(const std::string& id) const { return fleet + ".done." + id; }
  [[nodiscard]] std::string batch(const std::string& name) const { return fleet + ".batches." + name; }
  // Where each worker that has the policy answers with its name.
  [[nodiscard]] std::string roll_call(const std::string& policy) const;
  [[nodiscard]] std::string chunks(const std::string& nuid) const { return "$O." + fleet + ".C." + nuid; }
  [[nodiscard]] std::string metadata(const std::string& name) const { return "$O." + fleet + ".M." + name; }

  // JetStream's API.
  [[nodiscard]] std::string get_result(const std::string& id) const;
  [[nodiscard]] std::string describe_consumer(const std::string& policy) const;
  [[nodiscard]] std::string pull(const std::string& policy) const;

  // These make what is missing. What is there is changed only where a setting is given.
  Result<> make_streams(const NatsConnection& nats, std::optional<std::chrono::seconds> keep) const;
  // Gives the time after which the consumer redelivers.
  Result<std::chrono::nanoseconds> make_consumer(const NatsConnection& nats, const std::string& policy,
                                                 std::optional<std::chrono::seconds> redelivery) const;
};

// As a header, it stores a message only where its subject has none.
inline constexpr const char* kLastOfSubject = "Nats-Expected-Last-Subject-Sequence";

struct StoredMessage {
  std::string body, time;
  std::uint64_t sequence = 0;
};
// These ask the stream's leader, since a replica may lag. They fail with kNoSuchMessage.
Result<StoredMessage> next_message(const NatsConnection& nats, const std::string& stream,
                                   const std::string& subject, std::uint64_t after);
Result<StoredMessage> last_message(const NatsConnection& nats, const std::string& stream,
                                   const std::string& subject);

}  // namespace sandboxd::fleet
