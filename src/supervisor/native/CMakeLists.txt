sandboxd_library(supervisor_native
  SOURCES background_output.cpp case_parent.cpp cell_handle.cpp cgroup_meter.cpp code_process.cpp command_handle.cpp
          command_process.cpp connection_process.cpp disk_link.cpp file_server_link.cpp first_process.cpp frame_stream.cpp gate.cpp
          hang_meter.cpp launcher_link.cpp native_cell.cpp native_process.cpp output_pipe.cpp output_reader.cpp
          pools.cpp proxy_watch.cpp runner_reports.cpp session_group.cpp session_helpers.cpp step_stats.cpp
          template.cpp test_process.cpp
  USES supervisor_cell confine)
