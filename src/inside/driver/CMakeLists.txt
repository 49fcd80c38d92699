# It goes into each guest's realm, with the agent.
sandboxd_program(driver IN_CELL FOLDER ${SANDBOXD_LIBEXEC}/guest
  SOURCES gvisor.cpp initramfs.cpp main.cpp microvm.cpp
  USES confine nlohmann_json::nlohmann_json)
target_link_options(driver PRIVATE -s)
if(TARGET agent)
  add_dependencies(driver agent)
endif()
