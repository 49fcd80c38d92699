# The gateway serves the description that docs/ publishes.
sandboxd_embed_schemas(documents.inc "/NAME.json" openapi job result policy)

sandboxd_program(gateway FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES connection.cpp daemon_connection.cpp daemon_source.cpp file_watch.cpp fleet_source.cpp health.cpp inliner.cpp
          job_call.cpp listener.cpp main.cpp metrics.cpp routes.cpp server.cpp
  USES bridge commands_common fleet_client gateway_api loop CLI11::CLI11)
target_include_directories(gateway PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
install(TARGETS gateway DESTINATION libexec/sandboxd)
