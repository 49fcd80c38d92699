sandboxd_library(confine IN_CELL
  SOURCES call_ranges.cpp capabilities.cpp cgroup.cpp cgroup_place.cpp devices.cpp inspect.cpp landlock.cpp
          loopback.cpp mounts.cpp refusals.cpp restraint.cpp seccomp.cpp self.cpp trusted.cpp users.cpp
  USES sys wire)
target_link_libraries(confine PUBLIC ${SECCOMP_LIBRARIES} ${CAP_LIBRARIES} ${NL_LIBRARIES})
target_include_directories(confine SYSTEM PRIVATE ${NL_INCLUDE_DIRS})
# Each program takes only the objects that it uses. So root has no more than it needs, and sbx starts without
# libseccomp and libnl.
set_target_properties(confine PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(confine PRIVATE $<$<BOOL:${SANDBOXD_SANITIZE}>:SANDBOXD_SANITIZE>)
