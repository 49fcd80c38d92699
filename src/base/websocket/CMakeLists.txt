sandboxd_library(websocket SOURCES websocket.cpp USES sys Threads::Threads)
target_include_directories(websocket SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
