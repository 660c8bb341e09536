# Compiles src/kernels/simd once for each instruction set of the target architecture.

file(GLOB simd_sources CONFIGURE_DEPENDS src/kernels/simd/*.cpp)

# The arguments after `registers` are the instruction set's flags.
function(recurra_add_kernels isa enumerator vector_bytes registers)
  add_library(recurra_${isa} OBJECT ${simd_sources})
  target_include_directories(recurra_${isa} PRIVATE include src)
  target_compile_definitions(recurra_${isa} PRIVATE
    RECURRA_ISA=${isa} RECURRA_ISA_ENUM=${enumerator}
    RECURRA_VECTOR_BYTES=${vector_bytes} RECURRA_VECTOR_REGISTERS=${registers})
  target_compile_options(recurra_${isa} PRIVATE
    ${RECURRA_FLAGS} ${RECURRA_KERNEL_FLAGS} -ffp-contract=fast -fno-trapping-math ${ARGN})
  recurra_compile_in_units(recurra_${isa} 7)
  target_sources(recurra PRIVATE $<TARGET_OBJECTS:recurra_${isa}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Each set turns off the wider ones, which the builder's CXXFLAGS may have turned on.
  recurra_add_kernels(baseline kBaseline 16 16 -mno-avx)
  set(avx2_flags -mavx2 -mfma -mf16c -mno-avx512f -mtune=skylake)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512)
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # clang 19 crashes where it makes a loop of a recursion that returns a wide vector.
    list(APPEND avx2_flags -fno-optimize-sibling-calls)
    list(APPEND avx512_flags -fno-optimize-sibling-calls)
  endif()
  if(RECURRA_EMULATE_AVX512)
    # The compiler splits each 64-byte vector, so the wide tiles and their tails run on AVX2.
    set(avx512_flags ${avx2_flags} -O1)
    set_source_files_properties(src/kernels/isa.cpp
      PROPERTIES COMPILE_DEFINITIONS RECURRA_EMULATE_AVX512)
  endif()
  # The generic tuning clears a Shape with a string instruction, which takes a fifth of a tiny step.
  set_source_files_properties(src/base/tensor.cpp
    PROPERTIES COMPILE_OPTIONS -mtune=skylake SKIP_PRECOMPILE_HEADERS ON)
  recurra_add_kernels(avx2 kAvx2 32 16 ${avx2_flags})
  if(RECURRA_AVX512)
    recurra_add_kernels(avx512 kAvx512 64 32 ${avx512_flags})
  else()
    target_compile_definitions(recurra PRIVATE RECURRA_WITHOUT_AVX512)
  endif()
else()
  recurra_add_kernels(baseline kBaseline 16 16)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    recurra_add_kernels(neon kNeon 16 32)
  endif()
endif()
