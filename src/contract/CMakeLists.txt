sandboxd_library(contract
  SOURCES bundle.cpp caller.cpp catalog.cpp cause.cpp comparison.cpp comparison_json_reader.cpp comparison_numbers.cpp
          config.cpp controls.cpp description.cpp destination.cpp envelope.cpp environment.cpp field.cpp gpus.cpp
          grading.cpp hint.cpp image_settings.cpp job.cpp job_files.cpp json_comparison.cpp keyring.cpp limits.cpp
          network.cpp outcome.cpp output_buffer.cpp packages.cpp plan.cpp policy.cpp policy_folders.cpp
          refusal.cpp resolve.cpp session_call.cpp verdict.cpp
  USES codec signing wire)
# All that a guest's static agent takes from here.
set_source_files_properties(cause.cpp output_buffer.cpp refusal.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
