# A program of its own, since fake_loop.cpp takes the place of the event loop and the clock.
sandboxd_program(core_tests FOLDER ${PROJECT_BINARY_DIR}/tests
  SOURCES core.cpp fake_cell.cpp fake_loop.cpp job_races_test.cpp run_test.cpp session_races_test.cpp
          snapshot_races_test.cpp
  USES supervisor_api GTest::gtest_main)
target_compile_options(core_tests PRIVATE -Og)
add_test(NAME core_tests COMMAND core_tests)
