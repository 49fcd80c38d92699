# Carries the socket API over a WebSocket, for the gateway at one end and the relay at the other.
sandboxd_library(bridge SOURCES bridge.cpp tls.cpp USES codec loop websocket OpenSSL::SSL)
