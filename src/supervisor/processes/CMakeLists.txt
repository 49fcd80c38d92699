# The supervisor links this for native cells, and the agent for a guest's.
sandboxd_library(supervisor_processes
  SOURCES background_output.cpp case_parent.cpp cell_processes.cpp code_process.cpp command_handle.cpp
          command_process.cpp connection_process.cpp file_server_link.cpp first_process.cpp frame_parser.cpp
          frame_stream.cpp local_process.cpp output_pipe.cpp runner_reports.cpp session_helpers.cpp test_process.cpp
  USES supervisor_cell)
