sandboxd_program(loader FOLDER ${SANDBOXD_LIBEXEC}
  SOURCES catalog_builder.cpp cdi.cpp gpu_set.cpp guest_runtime.cpp launcher_link.cpp main.cpp revision_report.cpp
          soname.cpp
  USES confine contract image)
# It starts with each `sbx run --standalone`.
set_target_properties(loader PROPERTIES STARTS_FOR_EACH_JOB ON)
target_link_options(loader PRIVATE -static-libstdc++ -static-libgcc)
target_link_libraries(loader PRIVATE ${YAML_ARCHIVE})
