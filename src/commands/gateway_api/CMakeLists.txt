# The gateway's HTTP API, with no sockets: what a request means, who may send it, and how it is answered.
sandboxd_library(gateway_api
  SOURCES api_error.cpp fusion_answer.cpp fusion_request.cpp fusion_terms.cpp guard.cpp http.cpp intake.cpp
          tokens.cpp
  USES contract http)
target_link_libraries(gateway_api PRIVATE OpenSSL::Crypto)
