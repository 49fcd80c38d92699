sandboxd_library(supervisor_queue SOURCES admission.cpp gpu_ledger.cpp open_sessions.cpp turn.cpp USES supervisor_cell)
