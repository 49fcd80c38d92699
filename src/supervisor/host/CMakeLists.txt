sandboxd_library(supervisor_host
  SOURCES cell_handle.cpp cell_shape.cpp cgroup_meter.cpp disk_link.cpp gate.cpp guest_cell.cpp hang_meter.cpp
          host_cell.cpp launcher_link.cpp native_cell.cpp output_reader.cpp plan_specs.cpp pools.cpp proxy_watch.cpp
          session_group.cpp step_stats.cpp template.cpp
  USES supervisor_guest confine)
