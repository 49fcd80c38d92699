sandboxd_library(supervisor_run
  SOURCES cell_lease.cpp cell_replacement.cpp cpu_gauge.cpp feed.cpp file_delivery.cpp reports.cpp run.cpp
          run_clock.cpp saver.cpp upload_check.cpp
  USES supervisor_cell supervisor_queue supervisor_store)
