cmake_minimum_required(VERSION 3.22)
project(recurra VERSION 0.1.0 LANGUAGES CXX)

option(RECURRA_PYTHON "Build the Python extension" ${SKBUILD})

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

# Products and sums are fused in the kernels alone, so that other code rounds alike on every CPU.
set(RECURRA_FLAGS -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off -fno-math-errno)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS src/kernels/simd/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/kernels/simd/")

add_library(recurra STATIC ${engine_sources})
add_library(recurra::recurra ALIAS recurra)
target_include_directories(recurra PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_features(recurra PUBLIC cxx_std_20)
target_compile_options(recurra PRIVATE ${RECURRA_FLAGS})
target_link_libraries(recurra PUBLIC Threads::Threads)

# Compiles src/kernels/simd for one instruction set; the remaining arguments are its flags.
function(recurra_add_kernels isa enumerator vector_bytes registers)
  add_library(recurra_${isa} OBJECT ${simd_sources})
  target_include_directories(recurra_${isa} PRIVATE include src)
  target_compile_definitions(recurra_${isa} PRIVATE RECURRA_ISA=${isa} RECURRA_ISA_ENUM=${enumerator}
    RECURRA_VECTOR_BYTES=${vector_bytes} RECURRA_VECTOR_REGISTERS=${registers})
  target_compile_options(recurra_${isa} PRIVATE ${RECURRA_FLAGS} -ffp-contract=fast -fno-trapping-math ${ARGN})
  target_sources(recurra PRIVATE $<TARGET_OBJECTS:recurra_${isa}>)
endfunction()

recurra_add_kernels(baseline kBaseline 16 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  recurra_add_kernels(avx2 kAvx2 32 16 -mavx2 -mfma -mf16c -mtune=skylake)
  recurra_add_kernels(avx512 kAvx512 64 32 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
    -mtune=skylake-avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  recurra_add_kernels(neon kNeon 16 32)
endif()

if(RECURRA_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
  nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
  target_include_directories(_core PRIVATE src)
  target_compile_options(_core PRIVATE ${RECURRA_FLAGS})
  target_link_libraries(_core PRIVATE recurra Python::NumPy)
  if(SKBUILD)
    install(TARGETS _core LIBRARY DESTINATION recurra)
  else()
    set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/recurra)
  endif()
endif()
