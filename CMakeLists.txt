cmake_minimum_required(VERSION 3.25)
project(sandboxd VERSION 0.2.0 LANGUAGES CXX)

option(SANDBOXD_TESTS "Build the unit tests" ${PROJECT_IS_TOP_LEVEL})
option(SANDBOXD_SANITIZE "Build with ASan and UBSan" OFF)

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

# From the bottom up: a folder can use only those before it.
set(folders
    base/sys base/draft base/codec base/signing base/loop base/http base/websocket wire confine contract
    image unpack audit/reading audit/writing egress
    inside/forking inside/init inside/keeper inside/runner inside/copier
    launcher loader mounter disk_tool
    supervisor/call supervisor/cell supervisor/queue supervisor/store supervisor/run supervisor/session
    supervisor/grading supervisor/jobs supervisor/api supervisor/processes supervisor/guest supervisor/host
    supervisor/main inside/agent inside/driver
    clients/cpp commands/common commands/mcp commands/cli
    commands/fleet_client commands/fleet commands/bridge commands/gateway_api commands/gateway commands/relay
    commands/build)
foreach(folder ${folders})
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(policies)
add_custom_target(programs DEPENDS sandboxd sbx supervisor loader mounter disk-tool proxy unpack init keeper runner gateway fleet)
add_dependencies(programs builder copier driver relay)
include(cmake/Package.cmake)

if(SANDBOXD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/core)
  add_subdirectory(tests/fuzz)
endif()
