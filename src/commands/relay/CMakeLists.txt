# sbx starts one for each connection to a URL, and so loads neither TLS nor Beast itself.
sandboxd_program(relay FOLDER ${SANDBOXD_LIBEXEC} SOURCES dial.cpp main.cpp USES bridge commands_common)
install(TARGETS relay DESTINATION libexec/sandboxd)
