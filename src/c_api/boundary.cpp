#include "c_api/boundary.h"

#include <algorithm>
#include <limits>
#include <new>

#include "base/file.h"
#include "base/parallel.h"

namespace recurra::c {
namespace {

// An array: a thread's object with a destructor would keep the library from being unloaded.
thread_local char last_error[4096];

std::atomic<std::int64_t> live_handles = 0;

void set_last_error(std::initializer_list<std::string_view> parts) noexcept {
  std::size_t length = 0;
  for (const std::string_view part : parts) {
    std::size_t kept = std::min(part.size(), sizeof last_error - 1 - length);
    // A cut falls between the characters of UTF-8.
    while (kept > 0 && kept < part.size() && (part[kept] & 0xc0) == 0x80) --kept;
    length += part.copy(last_error + length, kept);
  }
  last_error[length] = '\0';
}

recurra_options default_options() {
  const Options options;
  return {.threads = options.threads,
          .precision = static_cast<std::int32_t>(options.precision),
          .max_nesting = options.limits.max_nesting,
          .max_tensor_bytes = options.limits.max_tensor_bytes,
          .max_loop_trips = options.limits.max_loop_trips,
          .max_memory_bytes = options.limits.max_memory_bytes,
          .max_load_seconds = options.limits.max_load_seconds,
          .max_call_seconds = options.limits.max_call_seconds};
}

}  // namespace

recurra_status guarded(const char* function, FunctionRef<void()> body) noexcept {
  try {
    body();
    return RECURRA_OK;
  } catch (const Misuse& error) {
    set_last_error({function, ": ", error.what()});
    return RECURRA_MISUSE;
  } catch (const std::bad_alloc&) {
    set_last_error({"out of memory. Feed a smaller batch, or free some memory."});
  } catch (const std::exception& error) {
    set_last_error({error.what()});
  }
  return RECURRA_FAILED;
}

void refuse_null(std::string_view name) { refuse("`", name, "` is NULL. Give a valid pointer."); }

std::filesystem::path path_argument(const char* path, std::string_view name) {
  return path_from(text_argument(path, name));
}

std::span<const std::byte> model_argument(const void* model, std::size_t bytes) {
  return array_argument(static_cast<const std::byte*>(model), bytes, "model");
}

std::map<std::string, std::string> state_argument(const recurra_state_pair* pairs,
                                                  std::size_t count) {
  std::map<std::string, std::string> state;
  for (const recurra_state_pair& pair : array_argument(pairs, count, "state")) {
    const std::string_view output = text_argument(pair.output, "state[].output");
    if (!state.emplace(output, text_argument(pair.input, "state[].input")).second) {
      refuse("`state` has the output ", quote(output), " twice. Give it once.");
    }
  }
  return state;
}

void check_struct_size(std::size_t given, std::size_t first_size) {
  constexpr std::size_t kMostBytes = 4096;
  if (given < first_size || given > kMostBytes) {
    refuse("`struct_size` is ", given, ", and the options take ", first_size,
           " bytes. Fill them with their _init function, and give it their sizeof.");
  }
}

void check_later_fields(const void* options, std::size_t given, std::size_t known) {
  const auto* const bytes = static_cast<const unsigned char*>(options);
  for (std::size_t at = known; at < given; ++at) {
    if (bytes[at] == 0) continue;
    refuse("the options set a field, at byte ", at, ", that version " RECURRA_VERSION,
           " of the library lacks. Use the library that the header came with.");
  }
}

Options options_argument(const recurra_options* options) {
  const recurra_options given = read_options(options, default_options());
  if (given.precision < RECURRA_PRECISION_FP32 || given.precision > RECURRA_PRECISION_INT8) {
    refuse("`precision` is ", given.precision, ". Give one of the RECURRA_PRECISION_ constants.");
  }
  using Int = std::numeric_limits<int>;
  const auto max_nesting = std::clamp<std::int64_t>(given.max_nesting, Int::min(), Int::max());
  return {.threads = given.threads,
          .precision = static_cast<Precision>(given.precision),
          .limits = {.max_nesting = static_cast<int>(max_nesting),
                     .max_tensor_bytes = given.max_tensor_bytes,
                     .max_loop_trips = given.max_loop_trips,
                     .max_memory_bytes = given.max_memory_bytes,
                     .max_load_seconds = given.max_load_seconds,
                     .max_call_seconds = given.max_call_seconds}};
}

Handle::Handle(Kind kind) noexcept : kind_(kind) { ++live_handles; }

Handle::~Handle() {
  if (--live_handles == 0) dismiss_workers();
}

}  // namespace recurra::c

const char* recurra_last_error() { return recurra::c::last_error; }

const char* recurra_version() { return RECURRA_VERSION; }

recurra_status recurra_options_init(recurra_options* options, size_t struct_size) {
  using namespace recurra::c;
  return guarded(__func__, [&] { write_options(options, struct_size, default_options()); });
}
