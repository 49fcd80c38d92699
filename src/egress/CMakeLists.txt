sandboxd_program(proxy FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES dialer.cpp gate.cpp http.cpp link.cpp main.cpp secrets.cpp tls.cpp visit.cpp
  USES confine contract OpenSSL::SSL Threads::Threads)
target_include_directories(proxy SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
# Beast 1.74 asserts, wrongly, that a last chunk never arrives in certain pieces. A job could end the proxy with that.
target_compile_definitions(proxy PRIVATE BOOST_DISABLE_ASSERTS)
