sandboxd_program(unit_tests FOLDER ${PROJECT_BINARY_DIR}/tests
  SOURCES admission_test.cpp cgroup_place_test.cpp codec_test.cpp contract_test.cpp event_loop_test.cpp glob_test.cpp
          files_test.cpp network_test.cpp output_buffer_test.cpp resolution_property_test.cpp
          client_test.cpp comparison_test.cpp dockerfile_test.cpp http_parser_test.cpp self_confinement_test.cpp
  USES commands_common dockerfile http supervisor_queue init_parts GTest::gmock GTest::gtest_main)
# Optimising the tests takes longer than running them.
target_compile_options(unit_tests PRIVATE -Og)
add_test(NAME unit_tests COMMAND unit_tests)
