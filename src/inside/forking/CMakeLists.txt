# The loops that fork jobs and cases. They run in the image's interpreter, or in a static program of ours where a
# cell has no template. So they are tied to neither the host's libc nor its C++ library.
sandboxd_library(forking IN_CELL SOURCES case_loop.cpp confinement.cpp template_loop.cpp USES wire)
set(SANDBOXD_FREESTANDING -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS -fno-stack-protector -fno-exceptions -fno-rtti
                          -fvisibility=hidden CACHE INTERNAL "")
target_compile_options(forking PRIVATE ${SANDBOXD_FREESTANDING})
