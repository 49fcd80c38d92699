# It is static, which the sanitizers' builds of its libraries cannot be.
if(SANDBOXD_SANITIZE)
  return()
endif()
sandboxd_program(agent IN_CELL FOLDER ${SANDBOXD_LIBEXEC}/guest
  SOURCES agent.cpp guest_enclosure.cpp guest_root.cpp job_cgroup.cpp main.cpp relayed_process.cpp vm_boot.cpp
  USES guest_stream init_parts)
# Each guest loads it, so it is kept small.
target_link_options(agent PRIVATE -s)
set_target_properties(agent PROPERTIES STARTS_FOR_EACH_JOB ON HAS_OWN_LOG ON)
