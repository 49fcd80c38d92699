# Both ends of a guest's stream, with no launcher and no cgroup. The agent links it too.
sandboxd_library(guest_stream SOURCES flow.cpp guest_stream.cpp messages.cpp tunnel.cpp USES supervisor_processes)
sandboxd_library(supervisor_guest SOURCES guest_link.cpp guest_process.cpp USES guest_stream)
