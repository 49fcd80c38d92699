# Loaded into the image's interpreter, so it is tied to neither the host's libc nor one CPython version.
add_library(runner MODULE native/confinement.cpp native/module.cpp native/template_loop.cpp)
target_include_directories(runner SYSTEM PRIVATE ${PYTHON_INCLUDE_DIRS})
target_compile_options(runner PRIVATE -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS -fno-stack-protector -fno-exceptions -fno-rtti
                                      -fvisibility=hidden)
target_link_options(runner PRIVATE -nostdlib)
set_target_properties(runner PROPERTIES PREFIX "" OUTPUT_NAME native SUFFIX .abi3.so
                                        LIBRARY_OUTPUT_DIRECTORY ${SANDBOXD_LIBEXEC}/runner/sandboxd_runner)

sandboxd_copy(${SANDBOXD_LIBEXEC}/runner boot.py sandboxd_runner/__init__.py sandboxd_runner/delivery.py
              sandboxd_runner/ending.py sandboxd_runner/frames.py sandboxd_runner/rehearsal.py
              sandboxd_runner/sample_job.py sandboxd_runner/script.py sandboxd_runner/start.py
              sandboxd_runner/template.py)
