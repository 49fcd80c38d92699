sandboxd_program(supervisor FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES catalog_watch.cpp main.cpp revision_watch.cpp supervisor.cpp
  USES supervisor_api supervisor_host)
