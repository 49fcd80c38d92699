sandboxd_program(proxy FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES dialer.cpp gate.cpp http.cpp link.cpp main.cpp secrets.cpp tls.cpp visit.cpp
  USES confine contract OpenSSL::SSL Threads::Threads)
target_include_directories(proxy SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
