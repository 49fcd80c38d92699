add_library(mcp INTERFACE)
