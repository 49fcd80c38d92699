sandboxd_library(image SOURCES build.cpp digest.cpp manifest.cpp packages.cpp recipe.cpp store.cpp system_files.cpp tool.cpp
                 USES contract confine)
