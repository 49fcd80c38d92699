set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS adviser.py)
file(READ adviser.py adviser)
file(CONFIGURE OUTPUT generated/adviser.inc CONTENT "R\"python(@adviser@)python\"" @ONLY)

sandboxd_library(supervisor_jobs
  SOURCES approvals.cpp caller_task.cpp check_task.cpp intake.cpp job_task.cpp jobs.cpp metrics.cpp packages.cpp
          session_installs.cpp session_task.cpp submitted_task.cpp task.cpp unfinished.cpp
  USES supervisor_grading supervisor_session)
target_include_directories(supervisor_jobs PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
