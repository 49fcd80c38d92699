# What sbx shares with the programs that it hands commands to.
sandboxd_library(commands_common
  SOURCES causes.cpp daemon.cpp gateway_url.cpp host_choice.cpp job_file.cpp job_source.cpp save_artifacts.cpp
          terminal.cpp user_file.cpp
  USES client contract draft)
