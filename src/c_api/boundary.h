#pragma once

// What every function of the C API does on the way in and out.

#include <atomic>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/function_ref.h"
#include "recurra/c_api.h"
#include "recurra/options.h"

namespace recurra::c {

class Misuse : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts&... parts) {
  throw Misuse(message(parts...));
}

/// Runs the body of `function`, and turns what it throws into a status and this thread's message.
recurra_status guarded(const char* function, FunctionRef<void()> body) noexcept;

// These take an argument and its name in the header, and refuse a null.

[[noreturn]] void refuse_null(std::string_view name);

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

inline std::string_view text_argument(const char* text, std::string_view name) {
  return &required(text, name);
}

/// An empty array may be null.
template <class T>
std::span<T> array_argument(T* items, std::size_t count, std::string_view name) {
  if (count != 0 && items == nullptr) refuse_null(name);
  if (count > PTRDIFF_MAX / sizeof(T)) {
    refuse("the count of `", name, "` is larger than any memory. Give the number of its elements.");
  }
  return {items, count};
}

/// The place for what a call makes, set to null meanwhile.
template <class T>
T*& result_argument(T** place, std::string_view name) {
  return required(place, name) = nullptr;
}

std::filesystem::path path_argument(const char* path, std::string_view name);
std::span<const std::byte> model_argument(const void* model, std::size_t bytes);
std::map<std::string, std::string> state_argument(const recurra_state_pair* pairs,
                                                  std::size_t count);

/// Refuses a `struct_size` that no version of the header gives.
void check_struct_size(std::size_t given, std::size_t first_size);
/// Refuses a struct of a later version that sets a field which this one lacks.
void check_later_fields(const void* options, std::size_t given, std::size_t known);

/// The size of a struct in the first release that had it. Specialise this when one grows.
template <class Struct>
inline constexpr std::size_t kFirstSize = sizeof(Struct);

/// The body of an _init function.
template <class Struct>
void write_options(Struct* options, std::size_t struct_size, Struct defaults) {
  required(options, "options");
  check_struct_size(struct_size, kFirstSize<Struct>);
  defaults.struct_size = struct_size;
  std::memset(options, 0, struct_size);
  std::memcpy(options, &defaults, std::min(struct_size, sizeof defaults));
}

/// The caller's options, of any version of the header, as this version's.
template <class Struct>
Struct read_options(const Struct* options, Struct defaults) {
  if (options == nullptr) return defaults;
  check_struct_size(options->struct_size, kFirstSize<Struct>);
  check_later_fields(options, options->struct_size, sizeof defaults);
  std::memcpy(&defaults, options, std::min(options->struct_size, sizeof defaults));
  return defaults;
}

Options options_argument(const recurra_options* options);

/// The base of the opaque types, each of which has its `kKind`. When the last one goes, so do the
/// pool's threads: on Windows they cannot be ended later, while the library is unloaded.
class Handle {
 public:
  enum class Kind : std::uint32_t { kSession = 0x52430001, kStream, kPool, kTrainer };

  explicit Handle(Kind kind) noexcept;
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

template <class T>
T& handle_argument(T* handle, std::string_view name) {
  if (required(handle, name).kind() != T::kKind) {
    refuse("`", name, "` is not a recurra_", name, ". Give a handle of that kind.");
  }
  return *handle;
}

/// The body of a _free function, which has no status: a handle of another kind is left alone.
template <class T>
void free_handle(const char* function, T* handle, std::string_view name) noexcept {
  if (handle != nullptr) guarded(function, [&] { delete &handle_argument(handle, name); });
}

/// A handle that is for one thread at a time, for the length of a call. It takes no lock.
template <class T>
class Exclusive {
 public:
  Exclusive(T* handle, std::string_view name) : handle_(&handle_argument(handle, name)) {
    if (handle_->in_use.exchange(true, std::memory_order_acquire)) {
      refuse("another thread is using this ", name, ". Take turns, or give each thread its own.");
    }
  }
  ~Exclusive() { handle_->in_use.store(false, std::memory_order_release); }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;

  T* operator->() const { return handle_; }

 private:
  T* handle_;
};

}  // namespace recurra::c
