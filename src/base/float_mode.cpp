#include "base/float_mode.h"

namespace recurra {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kControlBits = 0xffc0;  // the rest record what has happened
constexpr std::uint64_t kEnginesMode = 0x9fc0;  // flush-to-zero, denormals-are-zero, all masks
std::uint64_t read_mode() { return __builtin_ia32_stmxcsr(); }
void write_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kControlBits = ~std::uint64_t{0};
constexpr std::uint64_t kEnginesMode = 1U << 24;  // flush-to-zero
std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kControlBits = 0;
constexpr std::uint64_t kEnginesMode = 0;
std::uint64_t read_mode() { return 0; }
void write_mode(std::uint64_t /*mode*/) {}
#endif

}  // namespace

FloatMode::FloatMode() noexcept : FloatMode(kEnginesMode) {}

FloatMode::FloatMode(std::uint64_t mode) noexcept
    : saved_(read_mode()), differs_(((saved_ ^ mode) & kControlBits) != 0) {
  if (differs_) write_mode((saved_ & ~kControlBits) | (mode & kControlBits));
}

FloatMode::~FloatMode() {
  if (differs_) write_mode(saved_);
}

std::uint64_t FloatMode::current() noexcept { return read_mode(); }

}  // namespace recurra
