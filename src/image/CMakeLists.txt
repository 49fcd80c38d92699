sandboxd_library(image
  SOURCES alternatives.cpp build.cpp debs.cpp digest.cpp export.cpp image_config.cpp import.cpp layer_files.cpp
          layer_stack.cpp layer_store.cpp layer_user.cpp manifest.cpp microvm.cpp oci_archive.cpp omissions.cpp
          overlay.cpp platform.cpp pull.cpp python_packages.cpp recipe.cpp sbom.cpp scan.cpp store.cpp
          system_files.cpp system_records.cpp tool.cpp
  USES contract confine)
sandboxd_copy(${SANDBOXD_SHARE} bootstrap_system.sh prepare_microvm.sh)
