// A plug-in that links the C++ library, for unload_test.cpp.

#include "recurra/recurra.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

/// Runs a model of one square input on two threads.
extern "C" EXPORTED void run_on_two_threads(const std::byte* model, std::size_t bytes,
                                            const float* x, std::int64_t size) {
  const recurra::Session session(std::span(model, bytes), {{.threads = 2}});
  session.run({{"x", recurra::Tensor::borrow({size, size}, x)}});
}
