#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sandboxd {

// The broad kind of an error. The order gives the JSON-RPC codes.
enum class Reason : std::uint8_t {
  invalid_request,
  policy_denied,
  unauthorized,
  not_found,
  too_large,
  busy,
  unavailable,
  file_error,
  expired,
  approval_denied
};

// Why a result is not `ok`, or a request got an error, each with the reason that such an error has. Programs
// read these words, so none is ever renamed. docs/reference/causes.md explains each.
#define SANDBOXD_CAUSES(X)               \
  X(invalid_field, invalid_request)      \
  X(unknown_field, invalid_request)      \
  X(invalid_json, invalid_request)       \
  X(invalid_http, invalid_request)       \
  X(invalid_message, invalid_request)    \
  X(unknown_method, invalid_request)     \
  X(unexpected_upload, invalid_request)  \
  X(upload_mismatch, invalid_request)    \
  X(package_conflict, invalid_request)   \
  X(over_ceiling, policy_denied)         \
  X(not_in_policy, policy_denied)        \
  X(classification, policy_denied)       \
  X(upload_not_pinned, policy_denied)    \
  X(caller_not_allowed, unauthorized)    \
  X(signature_missing, unauthorized)     \
  X(signature_not_trusted, unauthorized) \
  X(nonce_reused, unauthorized)          \
  X(own_job, unauthorized)               \
  X(web_page, unauthorized)              \
  X(wrong_token, unauthorized)           \
  X(no_such_policy, not_found)           \
  X(no_such_route, not_found)            \
  X(no_such_job, not_found)              \
  X(no_such_session, not_found)          \
  X(no_such_process, not_found)          \
  X(no_such_tool_call, not_found)        \
  X(no_such_artifact, not_found)         \
  X(no_such_dataset, not_found)          \
  X(no_such_package, not_found)          \
  X(no_such_image, not_found)            \
  X(no_such_snapshot, not_found)         \
  X(no_such_volume, not_found)           \
  X(no_such_user, not_found)             \
  X(connection_refused, not_found)       \
  X(image_not_blocked, not_found)        \
  X(session_ended, not_found)            \
  X(field_too_large, too_large)          \
  X(message_too_large, too_large)        \
  X(files_too_large, too_large)          \
  X(packages_too_large, too_large)       \
  X(per_caller, busy)                    \
  X(queue_full, busy)                    \
  X(sessions_hold_memory, busy)          \
  X(too_many_requests, busy)             \
  X(too_many_nonces, busy)               \
  X(queue_timeout, busy)                 \
  X(host_out_of_disk, busy)              \
  X(volume_in_use, busy)                 \
  X(file_error, file_error)              \
  X(deadline, expired)                   \
  X(approval_expired, expired)           \
  X(approval_denied, approval_denied)    \
  X(daemon_shutdown, unavailable)        \
  X(daemon_unreachable, unavailable)     \
  X(fleet_failed, unavailable)           \
  X(admission_paused, unavailable)       \
  X(image_blocked, unavailable)          \
  X(image_not_built, unavailable)        \
  X(no_gpu, unavailable)                 \
  X(runtime_missing, unavailable)        \
  X(policy_broken, unavailable)          \
  X(host_too_small, unavailable)         \
  X(install_failed, unavailable)         \
  X(audit_failed, unavailable)           \
  X(store_full, unavailable)             \
  X(snapshots_full, unavailable)         \
  X(store_key_missing, unavailable)      \
  X(storage_failed, unavailable)         \
  X(memory_not_saved, unavailable)       \
  X(memory_unreadable, unavailable)      \
  X(exit_code, unavailable)              \
  X(exec_failed, unavailable)            \
  X(wrong_answer, unavailable)           \
  X(build_failed, unavailable)           \
  X(checker_failed, unavailable)         \
  X(interpreter_failed, unavailable)     \
  X(python_missing, unavailable)         \
  X(signal, unavailable)                 \
  X(wall_s, unavailable)                 \
  X(total_s, unavailable)                \
  X(cpu_s, unavailable)                  \
  X(memory_mib, unavailable)             \
  X(idle_s, unavailable)                 \
  X(lifetime_s, unavailable)             \
  X(cancelled_by_caller, unavailable)    \
  X(cancelled_by_admin, unavailable)     \
  X(caller_hung_up, unavailable)         \
  X(deleted, unavailable)                \
  X(interrupted, unavailable)            \
  X(session_restored, unavailable)       \
  X(key_revoked, unavailable)            \
  X(upload_timeout, unavailable)         \
  X(setup_failed, unavailable)           \
  X(cell_lost, unavailable)              \
  X(unkillable, unavailable)             \
  X(collection_failed, unavailable)      \
  X(host_out_of_memory, unavailable)     \
  X(daemon_lost, unavailable)

enum class Cause : std::uint8_t {
#define SANDBOXD_CAUSE(name, reason) name,
  SANDBOXD_CAUSES(SANDBOXD_CAUSE)
#undef SANDBOXD_CAUSE
};

std::string_view name_of(Reason reason);
std::string_view name_of(Cause cause);
Reason reason_of(Cause cause);
// Nothing for a word of a later release.
std::optional<Cause> cause_named(std::string_view name);

}  // namespace sandboxd
