sandboxd_library(supervisor_session
  SOURCES code_step.cpp command_step.cpp connection_step.cpp ended_processes.cpp file_step.cpp host_share.cpp
          open_drafts.cpp run_step.cpp session.cpp snapshot_steps.cpp
  USES supervisor_call supervisor_run audit_writing)
