# The test programs, built on request: recurra_tests (GoogleTest) and recurra_fuzz.

# Every .cpp file of `folder` in one program, which may include the engine's own headers.
function(recurra_add_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${name} ${sources})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_options(${name} PRIVATE ${RECURRA_FLAGS} -O1)
    target_link_libraries(${name} PRIVATE recurra ${ARGN})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endif()
endfunction()

recurra_add_test_program(recurra_fuzz ${PROJECT_SOURCE_DIR}/tests/fuzz)

if(CMAKE_CROSSCOMPILING)
  # The installed GoogleTest is for the host, so it is built from the source that Debian ships.
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF CACHE BOOL "")
  set(RECURRA_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, for cross builds")
  if(EXISTS ${RECURRA_GTEST_SOURCE})
    add_subdirectory(${RECURRA_GTEST_SOURCE} googletest)
    recurra_add_test_program(recurra_tests ${CMAKE_CURRENT_SOURCE_DIR} gtest_main)
  endif()
else()
  find_package(GTest QUIET)
  if(GTest_FOUND)
    recurra_add_test_program(recurra_tests ${CMAKE_CURRENT_SOURCE_DIR} GTest::gtest_main)
  endif()
endif()
