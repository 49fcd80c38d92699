sandboxd_program(sbx FOLDER ${SANDBOXD_BIN}
  SOURCES audit.cpp batch.cpp copy.cpp daemon.cpp doctor.cpp follow.cpp image.cpp image_import.cpp job_file.cpp
          job_source.cpp main.cpp ps.cpp run.cpp save_artifacts.cpp session.cpp shell.cpp terminal.cpp
          uploader.cpp verify.cpp
  USES client confine image CLI11::CLI11)
# Loading these two as shared libraries takes as long as a small job. Of libcrypto, sbx uses only SHA-256 and base64.
set_target_properties(sbx PROPERTIES STARTS_FOR_EACH_JOB ON)
target_link_options(sbx PRIVATE -static-libstdc++ -static-libgcc)
sandboxd_copy(${SANDBOXD_SHARE} examine_image.py probes.json)
