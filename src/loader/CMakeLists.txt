sandboxd_program(loader FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES catalog_builder.cpp guest_runtime.cpp launcher_link.cpp main.cpp revision_report.cpp
  USES confine contract image)
# It starts with each `sbx run --standalone`.
set_target_properties(loader PROPERTIES STARTS_FOR_EACH_JOB ON)
target_link_options(loader PRIVATE -static-libstdc++ -static-libgcc)
