# This runs as root, so it links no parser and no cryptography: src/loader has those.
sandboxd_library(launcher
  SOURCES api_socket.cpp cell.cpp configuration.cpp datasets.cpp launcher.cpp mounter.cpp proxy.cpp realm.cpp
          realm_root.cpp revision.cpp scope.cpp service.cpp state_folder.cpp uid_range.cpp
  USES confine loop PkgConfig::SYSTEMD)

sandboxd_program(sandboxd FOLDER ${SANDBOXD_BIN} SOURCES main.cpp USES launcher CLI11::CLI11)
target_include_directories(sandboxd PRIVATE ${PROJECT_SOURCE_DIR}/include)
# The tests count root's lines from this.
target_link_options(sandboxd PRIVATE LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/sandboxd.map)
