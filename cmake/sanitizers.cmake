# Instruments the engine and whatever links it. The kernel sets share one source, so only AVX2 or
# NEON is instrumented: run with RECURRA_ISA=avx2 on a CPU that has AVX-512.

if(RECURRA_SANITIZE STREQUAL "address")
  set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr
    -fno-sanitize-recover=all)
elseif(RECURRA_SANITIZE STREQUAL "thread")
  set(sanitize -fsanitize=thread)
else()
  message(FATAL_ERROR "RECURRA_SANITIZE is '${RECURRA_SANITIZE}'. Use address or thread.")
endif()
set(instrumented ${sanitize} -O1 -g1 -fno-omit-frame-pointer -UNDEBUG -D_GLIBCXX_ASSERTIONS)

target_compile_options(recurra PUBLIC ${instrumented})
target_link_options(recurra PUBLIC ${sanitize})
foreach(kernels recurra_avx2 recurra_neon)
  if(TARGET ${kernels})
    target_compile_options(${kernels} PRIVATE ${instrumented})
  endif()
endforeach()
