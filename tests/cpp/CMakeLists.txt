# The test programs, built on request: recurra_tests (GoogleTest), recurra_fuzz and recurra_replay.

# Every .cpp file of `folder` in one program, which may include the engine's own headers.
function(recurra_add_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    list(FILTER sources EXCLUDE REGEX "_linux_test\\.cpp$")
  endif()
  if(sources)
    add_executable(${name} ${sources})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_options(${name} PRIVATE ${RECURRA_FLAGS} -O1)
    target_link_libraries(${name} PRIVATE recurra ${ARGN})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endif()
endfunction()

recurra_add_test_program(recurra_fuzz ${PROJECT_SOURCE_DIR}/tests/fuzz)
recurra_add_test_program(recurra_replay ${PROJECT_SOURCE_DIR}/tests/replay)

if(CMAKE_CROSSCOMPILING)
  # The installed GoogleTest is for the host, so it is built from the source that Debian ships.
  set(RECURRA_GTEST_SOURCE /usr/src/googletest/googletest CACHE PATH "For cross builds")
  if(EXISTS ${RECURRA_GTEST_SOURCE})
    add_library(gtest STATIC
      ${RECURRA_GTEST_SOURCE}/src/gtest-all.cc ${RECURRA_GTEST_SOURCE}/src/gtest_main.cc)
    target_include_directories(gtest
      SYSTEM PUBLIC ${RECURRA_GTEST_SOURCE}/include PRIVATE ${RECURRA_GTEST_SOURCE})
    target_compile_options(gtest PRIVATE -O0)
    recurra_add_test_program(recurra_tests ${CMAKE_CURRENT_SOURCE_DIR} gtest)
  endif()
else()
  find_package(GTest QUIET)
  if(GTest_FOUND)
    recurra_add_test_program(recurra_tests ${CMAKE_CURRENT_SOURCE_DIR} GTest::gtest_main)
  endif()
endif()

if(TARGET recurra_tests)
  # What unload_test.cpp loads: the C library, and a plug-in that links the engine itself.
  add_library(recurra_test_plugin MODULE plugin/plugin.cpp)
  target_link_libraries(recurra_test_plugin PRIVATE recurra $<$<BOOL:${MINGW}>:-static>)
  target_compile_options(recurra_test_plugin PRIVATE ${RECURRA_FLAGS} -O1)
  add_dependencies(recurra_tests recurra_test_plugin)
  target_link_libraries(recurra_tests PRIVATE recurra::c ${CMAKE_DL_LIBS})
  if(MINGW)
    target_link_options(recurra_tests PRIVATE LINKER:--wrap=malloc,--wrap=pthread_mutex_lock)
  endif()
  set_source_files_properties(unload_test.cpp PROPERTIES COMPILE_DEFINITIONS
    "C_LIBRARY=\"$<TARGET_FILE:recurra_c>\";PLUGIN=\"$<TARGET_FILE:recurra_test_plugin>\"")
endif()
