# The CMake package: find_package(recurra), then link recurra::recurra or recurra::c. For the
# latter, pkg-config too.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/recurra)
set(libraries recurra_c)
if(RECURRA_TRAINING)
  # The static library for inference is left out: it holds the compiler's own form, not code.
  list(APPEND libraries recurra)
endif()
install(TARGETS ${libraries} EXPORT recurra-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/recurra TYPE INCLUDE)
install(EXPORT recurra-targets NAMESPACE recurra:: DESTINATION ${package_dir})
write_basic_package_version_file(recurra-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/recurra-config.cmake ${PROJECT_BINARY_DIR}/recurra-config-version.cmake
  DESTINATION ${package_dir})

# The file finds the rest from its own place, so the prefix may be chosen late, and moved.
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH include_from_here ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/recurra.pc.in recurra.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/recurra.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
