# What a Dockerfile means, with no files and no daemon.
sandboxd_library(dockerfile
  SOURCES dockerfile.cpp ignore_rules.cpp planner.cpp stage_planner.cpp words.cpp
  USES contract packing)

sandboxd_program(builder FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES builder.cpp context.cpp jobs.cpp main.cpp step_runner.cpp
  USES commands_common dockerfile CLI11::CLI11 Threads::Threads)
install(TARGETS builder DESTINATION libexec/sandboxd)
