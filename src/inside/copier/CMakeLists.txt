# sbx build packs its context with the same code. libarchive is linked by name, so that the copier takes the archive.
sandboxd_library(packing IN_CELL SOURCES selection.cpp tar.cpp USES sys)
target_link_libraries(packing PUBLIC archive)

# It goes into each realm with the runner's files.
sandboxd_program(copier IN_CELL FOLDER ${SANDBOXD_LIBEXEC}/runner SOURCES extraction.cpp main.cpp owner.cpp USES packing)
set_target_properties(copier PROPERTIES OUTPUT_NAME copy)
install(TARGETS copier DESTINATION libexec/sandboxd/runner)
