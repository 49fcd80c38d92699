# This runs as root, once for each cell with a disk. It is static, since it then starts in half the time.
sandboxd_program(mounter IN_CELL FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES disk.cpp disk_tool.cpp loop_device.cpp main.cpp overlay.cpp own_files.cpp volume.cpp writable_root.cpp
  USES confine)
# The tests count root's lines from this.
target_link_options(mounter PRIVATE LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/mounter.map)
