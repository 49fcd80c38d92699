# Loaded into the image's interpreter, so it is tied to neither the host's libc nor one CPython version.
add_library(runner MODULE native/case_setup.cpp native/channel.cpp native/module.cpp)
sandboxd_link(runner PRIVATE forking)
target_include_directories(runner SYSTEM PRIVATE ${PYTHON_INCLUDE_DIRS})
target_compile_options(runner PRIVATE ${SANDBOXD_FREESTANDING})
target_link_options(runner PRIVATE -nostdlib)
set_target_properties(runner PROPERTIES PREFIX "" OUTPUT_NAME native SUFFIX .abi3.so
                                        LIBRARY_OUTPUT_DIRECTORY ${SANDBOXD_LIBEXEC}/runner/sandboxd_runner)

set(modules __init__ calls definitions delivery descriptions displays ending evaluation figures fonts fork_savings
            frames grants ipython_display notebook on_demand rehearsal sample_job script session shell start streams
            template tools viewers warm_up)
list(TRANSFORM modules REPLACE ".+" "sandboxd_runner/\\0.py")
sandboxd_copy(${SANDBOXD_LIBEXEC}/runner boot.py fetch_wheels.py install.py installs/pip.py packages.pth ${modules})
