sandboxd_program(sbx FOLDER ${SANDBOXD_BIN}
  SOURCES audit.cpp batch.cpp daemon.cpp doctor.cpp image.cpp job_file.cpp job_source.cpp main.cpp ps.cpp run.cpp
          save_artifacts.cpp terminal.cpp uploader.cpp verify.cpp
  USES client confine image CLI11::CLI11)
sandboxd_copy(${SANDBOXD_SHARE} probes.json)
