cmake_minimum_required(VERSION 3.22)
project(recurra VERSION 0.1.0 LANGUAGES CXX)

option(RECURRA_PYTHON "Build the Python extension, as a wheel's build always does" OFF)
include(CMakeDependentOption)
cmake_dependent_option(RECURRA_TRAINING "Off gives a small library, for inference alone" ON
  "NOT EMSCRIPTEN" OFF)
cmake_dependent_option(RECURRA_AVX512 "Keep the AVX-512 kernels in the library for inference" OFF
  "NOT RECURRA_TRAINING" ON)
option(RECURRA_EMULATE_AVX512 "For tests: run the AVX-512 kernels' code on an AVX2 CPU" OFF)
set(RECURRA_SANITIZE "" CACHE STRING "For tests: address (with undefined behaviour) or thread")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)
include(cmake/units.cmake)

# Products and sums are fused in the kernels alone, so that other code rounds alike on every CPU.
set(RECURRA_FLAGS -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off
  -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # The compiler collects its own garbage less often, which changes no code.
  list(APPEND RECURRA_FLAGS --param=ggc-min-heapsize=524288)
  # One "unique" symbol keeps a plug-in that links the engine from ever being unloaded.
  list(APPEND RECURRA_FLAGS -fno-gnu-unique)
endif()
if(WIN32)
  list(APPEND RECURRA_FLAGS -DNOMINMAX -DWIN32_LEAN_AND_MEAN)
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # On Windows, gcc spills wide vectors to a stack that it cannot align for them.
  list(APPEND RECURRA_FLAGS -Wa,-muse-unaligned-vector-move)
endif()
if(EMSCRIPTEN)
  list(APPEND RECURRA_FLAGS -msimd128 -fwasm-exceptions)
  add_link_options(-msimd128 -fwasm-exceptions)
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
endif()

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/src/(kernels/simd|c_api)/")
if(NOT RECURRA_TRAINING)
  include(cmake/inference.cmake)
endif()

add_library(recurra STATIC ${engine_sources})
add_library(recurra::recurra ALIAS recurra)
target_include_directories(recurra
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_features(recurra PUBLIC cxx_std_20)
target_compile_options(recurra PRIVATE ${RECURRA_FLAGS})
target_link_libraries(recurra PUBLIC Threads::Threads)
recurra_compile_in_units(recurra 13)
if(RECURRA_UNITY)
  target_precompile_headers(recurra PRIVATE <algorithm> <array> <cmath> <filesystem> <functional>
    <map> <memory> <mutex> <numeric> <optional> <set> <span> <string> <variant> <vector>)
endif()

include(cmake/kernels.cmake)
if(RECURRA_SANITIZE)
  include(cmake/sanitizers.cmake)
endif()
if(RECURRA_PYTHON OR SKBUILD)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/c_api.cmake)
endif()
if(NOT SKBUILD AND NOT EMSCRIPTEN)
  include(cmake/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND RECURRA_TRAINING AND NOT SKBUILD)
  add_subdirectory(tests/cpp EXCLUDE_FROM_ALL)
endif()
