sandboxd_library(mcp
  SOURCES advice.cpp answer.cpp descriptions.cpp display_text.cpp message.cpp sandbox.cpp server.cpp sharing.cpp tools.cpp
  USES commands_common)
