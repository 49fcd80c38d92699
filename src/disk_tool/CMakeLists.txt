# What has to read a job's disk from outside its cell. It never runs as the host's root.
sandboxd_program(disk-tool IN_CELL FOLDER ${SANDBOXD_LIBEXEC} SOURCES main.cpp mirror.cpp USES confine)
