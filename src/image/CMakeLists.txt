sandboxd_library(image
  SOURCES build.cpp debs.cpp digest.cpp import.cpp manifest.cpp python_packages.cpp recipe.cpp sbom.cpp store.cpp
          system_files.cpp tool.cpp
  USES contract confine)
