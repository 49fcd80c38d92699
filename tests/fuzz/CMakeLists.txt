# Any compiler compiles the targets, so that they are linted and stay in step. Only clang has libFuzzer.
sandboxd_library(fuzz_targets
  SOURCES comparison_target.cpp dockerfile_target.cpp guest_target.cpp http_targets.cpp launcher_target.cpp
          mcp_target.cpp targets.cpp
  USES dockerfile gateway_api launcher mcp supervisor_api supervisor_host websocket)
target_compile_options(fuzz_targets PRIVATE $<$<CONFIG:Release>:-Og>)
if(SANDBOXD_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_executable(fuzz $<TARGET_OBJECTS:fuzz_targets>)
  target_link_libraries(fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
  set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fuzz OUTPUT_NAME fuzzer)
endif()
