sandboxd_library(client SOURCES client.cpp USES codec)
