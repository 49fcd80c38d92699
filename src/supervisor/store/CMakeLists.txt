sandboxd_library(supervisor_store
  SOURCES artifacts.cpp disk_budget.cpp job_folder.cpp layer_files.cpp layers.cpp record_files.cpp replay_guard.cpp
          snapshot_files.cpp snapshots.cpp store.cpp switches.cpp volumes.cpp
  USES supervisor_cell audit_writing)
