# The build for inference alone. All but the kernels is compiled for size, since it plans, or calls
# kernels. The linker drops the writers of files, and the gradients: see src/base/training_build.h.

if(RECURRA_PYTHON OR SKBUILD)
  message(FATAL_ERROR "The Python package trains. Build it with RECURRA_TRAINING=ON.")
endif()

list(FILTER engine_sources EXCLUDE REGEX "/src/training/")
add_compile_definitions(RECURRA_INFERENCE_ONLY)
list(APPEND RECURRA_FLAGS -ffunction-sections -fdata-sections)
if(EMSCRIPTEN)
  list(APPEND RECURRA_FLAGS -Oz -flto)
  set(RECURRA_KERNEL_FLAGS -Os -fno-lto)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # The kernels stay out of link-time optimisation, so that each keeps to its instruction set.
  list(APPEND RECURRA_FLAGS -Os -flto)
  set(RECURRA_KERNEL_FLAGS -O2 -fno-lto)
  add_link_options(-flto=auto -Os -ffp-contract=off)
else()
  list(APPEND RECURRA_FLAGS -Oz)
  set(RECURRA_KERNEL_FLAGS -O2)
endif()
