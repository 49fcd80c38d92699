sandboxd_library(init_parts IN_CELL
  SOURCES cell_arguments.cpp cell_init.cpp cell_maker.cpp cell_root.cpp collector.cpp file_server.cpp glob.cpp
          gpu_parts.cpp held_calls.cpp init_service.cpp limit_views.cpp own_sockets.cpp programs.cpp runtime_root.cpp
          writable_cell.cpp
  USES confine draft forking)
sandboxd_program(init IN_CELL FOLDER ${SANDBOXD_LIBEXEC} SOURCES main.cpp USES init_parts)
