# `cmake --install`, and the .deb that `cpack` makes. Programs find libexec/ and share/ beside their own bin/.
install(TARGETS sandboxd sbx DESTINATION bin)
install(TARGETS supervisor loader mounter disk-tool proxy unpack init DESTINATION libexec/sandboxd)
install(DIRECTORY ${SANDBOXD_LIBEXEC}/guest DESTINATION libexec/sandboxd USE_SOURCE_PERMISSIONS)
install(TARGETS keeper DESTINATION libexec/sandboxd/runner)
install(DIRECTORY ${SANDBOXD_LIBEXEC}/runner DESTINATION libexec/sandboxd PATTERN keeper EXCLUDE PATTERN copy EXCLUDE)
install(DIRECTORY ${SANDBOXD_SHARE}/policies DESTINATION share/sandboxd)

set(service ${CMAKE_CURRENT_LIST_DIR}/service)
install(FILES ${service}/sandboxd.service ${service}/sandboxd.socket DESTINATION lib/systemd/system)
install(FILES ${service}/sysusers.conf DESTINATION lib/sysusers.d RENAME sandboxd.conf)
install(FILES ${service}/apparmor ${SANDBOXD_SHARE}/probes.json ${SANDBOXD_SHARE}/examine_image.py
              ${SANDBOXD_SHARE}/cuda_check.py
              ${SANDBOXD_SHARE}/bootstrap_system.sh ${SANDBOXD_SHARE}/prepare_microvm.sh
        DESTINATION share/sandboxd)
install(FILES ${service}/completion.bash DESTINATION share/bash-completion/completions RENAME sbx)
install(FILES docs/man/sbx.1 DESTINATION share/man/man1)
install(FILES docs/man/sandboxd.8 DESTINATION share/man/man8)
install(FILES README.md LICENSE DESTINATION share/doc/sandboxd)
install(DIRECTORY docs DESTINATION share/doc/sandboxd USE_SOURCE_PERMISSIONS PATTERN man EXCLUDE)
include(${CMAKE_CURRENT_LIST_DIR}/InstallClient.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The sandboxd project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runs untrusted Python, each job in a never-used sandbox")
set(CPACK_PACKAGE_DESCRIPTION "Each job gets fresh namespaces, cgroup limits, a seccomp filter and a read-only image.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd, apt, e2fsprogs")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "python3-pip, mmdebstrap, skopeo") # for images with wheels, systems, and pulls
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libssl-dev, nlohmann-json3-dev, runsc, qemu-system-x86") # for the C++ client, and guests
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(script postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/deb/${script})
endforeach()
include(CPack)
