sandboxd_library(init_parts IN_CELL
  SOURCES cell_init.cpp cell_maker.cpp cell_root.cpp file_server.cpp collector.cpp glob.cpp programs.cpp
          linger.cpp own_sockets.cpp writable_cell.cpp
  USES confine draft forking)
sandboxd_program(init IN_CELL FOLDER ${SANDBOXD_LIBEXEC} SOURCES main.cpp USES init_parts)
