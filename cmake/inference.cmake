# The build for inference alone. It is compiled for size, the kernels less so than the code that
# plans. The linker drops the writers of files, and the gradients: see src/base/training_build.h.

if(RECURRA_PYTHON OR SKBUILD)
  message(FATAL_ERROR "The Python package trains. Build it with RECURRA_TRAINING=ON.")
endif()

list(FILTER engine_sources EXCLUDE REGEX "/src/training/")
add_compile_definitions(RECURRA_INFERENCE_ONLY)
list(APPEND RECURRA_FLAGS -ffunction-sections -fdata-sections -fno-rtti)
if(EMSCRIPTEN)
  list(APPEND RECURRA_FLAGS -Oz -flto)
  set(RECURRA_KERNEL_FLAGS -Os -fno-lto)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # The kernels stay out of link-time optimisation, so that each keeps to its instruction set.
  list(APPEND RECURRA_FLAGS -Oz -flto)
  set(RECURRA_KERNEL_FLAGS -Os -fno-lto -fno-exceptions -fno-asynchronous-unwind-tables)
  add_link_options(-flto -flto-partition=one -Oz -ffp-contract=off -ffunction-sections
    -fdata-sections)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    # For size, gcc would copy with string instructions, which are slow to start.
    list(APPEND RECURRA_FLAGS -mstringop-strategy=libcall)
    # gold merges equal functions. It takes from libgcc only what is asked for before the optimiser.
    set(with_gold -fuse-ld=gold LINKER:--icf=safe LINKER:--undefined=__cpu_model)
    include(CheckLinkerFlag)
    check_linker_flag(CXX "${with_gold}" RECURRA_HAS_GOLD)
    if(RECURRA_HAS_GOLD)
      add_link_options(${with_gold})
    endif()
  endif()
else()
  list(APPEND RECURRA_FLAGS -Oz)
  set(RECURRA_KERNEL_FLAGS -O2)
endif()
