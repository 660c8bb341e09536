// A library that ran on two threads unloads, and leaves no thread.

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <thread>

#include "linear_model.h"
#include "recurra/c_api.h"
#include "ripple.h"
#include "scratch_folder.h"

#ifdef _WIN32
#include <windows.h>
// After windows.h.
#include <tlhelp32.h>
#else
#include <dlfcn.h>
#endif

namespace recurra {
namespace {

namespace fs = std::filesystem;

#ifdef _WIN32
constexpr bool kIsWindows = true;
void* load_library(const fs::path& path) { return LoadLibraryW(path.c_str()); }
void unload_library(void* library) { FreeLibrary(static_cast<HMODULE>(library)); }
bool is_loaded(const fs::path& path) {
  return GetModuleHandleW(path.filename().c_str()) != nullptr;
}
void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
std::ptrdiff_t count_threads() {
  const HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 entry = {.dwSize = sizeof entry};
  std::ptrdiff_t count = 0;
  for (BOOL found = Thread32First(all, &entry); found; found = Thread32Next(all, &entry)) {
    count += entry.th32OwnerProcessID == GetCurrentProcessId();
  }
  CloseHandle(all);
  return count;
}
#else
constexpr bool kIsWindows = false;
void* load_library(const fs::path& path) { return dlopen(path.c_str(), RTLD_NOW); }
void unload_library(void* library) { dlclose(library); }
bool is_loaded(const fs::path& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library != nullptr;
}
void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
std::ptrdiff_t count_threads() {
  return std::distance(fs::directory_iterator("/proc/self/task"), {});
}
#endif

class Unloading : public testing::Test {
 protected:
  static constexpr int64_t kSize = 128;

  // A copy, which is a library of its own, whatever this program is linked with.
  void load(const fs::path& original) {
    std::thread([] {}).join();  // a sanitizer starts a thread of its own with the first
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    threads_ = count_threads();
    if (!fs::exists(path_)) fs::copy_file(original, path_);
    library_ = load_library(path_);
    ASSERT_NE(library_, nullptr);
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_symbol(library_, name));
  }

  recurra_session* run_through_c() const {
#define FIND(name) find<decltype(name)>(#name)
    recurra_options options;
    FIND(recurra_options_init)(&options, sizeof options);
    options.threads = 2;
    recurra_session* session = nullptr;
    FIND(recurra_session_from_bytes)(model_.data(), model_.size(), &options, &session);
    const Tensor y = x_.clone();
    const recurra_tensor input = {
        "x", x_.raw(), kSize * kSize * sizeof(float), RECURRA_FLOAT32, 2, {kSize, kSize}};
    recurra_tensor output = input;
    output.name = "y";
    output.data = y.raw();
    EXPECT_EQ(FIND(recurra_session_run_into)(session, &input, 1, &output, 1), RECURRA_OK);
    // The message of a failure is the thread's, and must not hold the library either.
    EXPECT_EQ(FIND(recurra_session_run_into)(session, &input, 0, &output, 1), RECURRA_MISUSE);
    return session;
  }

  // On Windows, threads that were not ended keep the library loaded.
  void unload(bool threads_were_ended) {
    unload_library(library_);
    const bool stays = kIsWindows && !threads_were_ended;
    EXPECT_EQ(is_loaded(path_), stays);
    // The system lists a thread for a moment after it was joined.
    for (int tries = 0; tries < 1000 && count_threads() != threads_ + stays; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    EXPECT_EQ(count_threads(), threads_ + stays);
  }

  ScratchFolder folder_;
  fs::path path_ = folder_.path() / (folder_.path().filename() += ".library");
  std::string model_ = linear_model(DType::kFloat32, {kSize, kSize});
  Tensor x_ = ripple({kSize, kSize}, 1);
  void* library_ = nullptr;
  std::ptrdiff_t threads_ = 0;
};

TEST_F(Unloading, TheCLibraryAgainAndAgain) {
  for (int round = 0; round < 3; ++round) {
    ASSERT_NO_FATAL_FAILURE(load(C_LIBRARY));
    recurra_session* const session = run_through_c();
    ASSERT_EQ(count_threads(), threads_ + 1);
    FIND(recurra_session_free)(session);
    unload(true);
  }
}

TEST_F(Unloading, TheCLibraryWithASessionLeftOpen) {
  ASSERT_NO_FATAL_FAILURE(load(C_LIBRARY));
  run_through_c();
  ASSERT_EQ(count_threads(), threads_ + 1);
  unload(false);
}

TEST_F(Unloading, APluginOverTheCppLibrary) {
  ASSERT_NO_FATAL_FAILURE(load(PLUGIN));
  find<void(const void*, std::size_t, const float*, int64_t)>("run_on_two_threads")(
      model_.data(), model_.size(), x_.data<float>(), kSize);
  ASSERT_EQ(count_threads(), threads_ + 1);
  unload(false);
}

}  // namespace
}  // namespace recurra
