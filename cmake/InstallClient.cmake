# The C++ client, for find_package(sandboxd). It is one archive of the objects that sbx itself is linked from.
include(CMakePackageConfigHelpers)

add_library(installed_client STATIC $<TARGET_OBJECTS:client> $<TARGET_OBJECTS:codec> $<TARGET_OBJECTS:sys>)
set_target_properties(installed_client PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME sandboxd-client EXPORT_NAME client)
target_compile_features(installed_client INTERFACE cxx_std_17)
target_link_libraries(installed_client PUBLIC nlohmann_json::nlohmann_json PRIVATE OpenSSL::Crypto)
add_dependencies(programs installed_client)

set(config ${PROJECT_BINARY_DIR}/client-package/sandboxd-config)
configure_file(${CMAKE_CURRENT_LIST_DIR}/sandboxd-config.cmake.in ${config}.cmake @ONLY)
write_basic_package_version_file(${config}-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS installed_client EXPORT sandboxd-targets ARCHIVE DESTINATION lib COMPONENT client
        INCLUDES DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/sandboxd DESTINATION include COMPONENT client)
install(EXPORT sandboxd-targets NAMESPACE sandboxd:: DESTINATION lib/cmake/sandboxd COMPONENT client)
install(FILES ${config}.cmake ${config}-version.cmake DESTINATION lib/cmake/sandboxd COMPONENT client)
