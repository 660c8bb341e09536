# The CMake package: find_package(recurra), then link recurra::recurra.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/recurra)
install(TARGETS recurra EXPORT recurra-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/recurra TYPE INCLUDE)
install(EXPORT recurra-targets NAMESPACE recurra:: DESTINATION ${package_dir})
write_basic_package_version_file(recurra-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/recurra-config.cmake ${PROJECT_BINARY_DIR}/recurra-config-version.cmake
  DESTINATION ${package_dir})
