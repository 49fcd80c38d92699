# rpc.discover gives the schemas that docs/ publishes.
sandboxd_embed_schemas(schemas.inc "NAME" api job result policy audit-event)

sandboxd_library(supervisor_api
  SOURCES activity.cpp api.cpp audit_feed.cpp connection.cpp daemon_api.cpp discovery.cpp job_api.cpp operator_api.cpp rpc.cpp
          server.cpp session_api.cpp snapshot_api.cpp volume_api.cpp
  USES supervisor_jobs)
target_include_directories(supervisor_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
