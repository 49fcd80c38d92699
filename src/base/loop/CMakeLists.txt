sandboxd_library(loop SOURCES channel.cpp event_loop.cpp log.cpp outflow.cpp USES sys Threads::Threads)
target_link_libraries(loop PUBLIC $<$<NOT:$<BOOL:$<TARGET_PROPERTY:HAS_OWN_LOG>>>:spdlog::spdlog>)
target_include_directories(loop SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
# Root takes only the objects that it uses, and the core's tests have an event loop of their own.
set_target_properties(loop PROPERTIES UNITY_BUILD OFF)
