sandboxd_program(sbx FOLDER ${SANDBOXD_BIN}
  SOURCES approve.cpp audit.cpp audit_source.cpp batch.cpp case_folder.cpp check.cpp copy.cpp difference.cpp doctor.cpp
          evidence.cpp follow.cpp forward.cpp grammar_audit.cpp grammar_control.cpp grammar_images.cpp grammar_jobs.cpp
          grammar_mcp.cpp grammar_sessions.cpp grammar_snapshots.cpp image.cpp image_import.cpp image_read_only.cpp
          incident.cpp judge.cpp keys.cpp local_listener.cpp main.cpp microvm.cpp policy.cpp policy_lint.cpp ps.cpp
          readable.cpp run.cpp session.cpp shell.cpp short_ids.cpp snapshot.cpp snapshot_export.cpp stats.cpp
          stored_result.cpp top.cpp verdicts.cpp verify.cpp volume.cpp
  USES audit_reading commands_common confine image mcp CLI11::CLI11)
# Loading these two as shared libraries takes as long as a small job. Of libcrypto, sbx uses only SHA-256 and base64.
set_target_properties(sbx PROPERTIES STARTS_FOR_EACH_JOB ON)
target_link_options(sbx PRIVATE -static-libstdc++ -static-libgcc)
sandboxd_copy(${SANDBOXD_SHARE} cuda_check.py examine_image.py probes.json)
