# It goes into each realm with the runner's files.
sandboxd_program(keeper IN_CELL FOLDER ${SANDBOXD_LIBEXEC}/runner
  SOURCES delivery.cpp first_process.cpp keeper.cpp main.cpp program_head.cpp programs.cpp reaper.cpp
  USES confine forking)
