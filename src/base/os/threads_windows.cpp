#ifdef _WIN32

#include <windows.h>

#include <system_error>

#include "base/os/threads.h"

namespace recurra::os {

struct Thread::Native {
  void (*body)(void*);
  void* argument;
  HMODULE library = nullptr;
  HANDLE thread = nullptr;

  static DWORD WINAPI run(void* self) {
    const Native& native = *static_cast<Native*>(self);
    native.body(native.argument);
    return 0;
  }
};

Thread::Thread(void (*body)(void*), void* argument) : native_(new Native{body, argument}) {
  const auto here = reinterpret_cast<LPCWSTR>(&Native::run);
  if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, here, &native_->library) != 0) {
    native_->thread = CreateThread(nullptr, 0, &Native::run, native_.get(), 0, nullptr);
  }
  if (native_->thread != nullptr) return;
  const std::error_code error(static_cast<int>(GetLastError()), std::system_category());
  if (native_->library != nullptr) FreeLibrary(native_->library);
  throw std::system_error(error);
}

Thread::~Thread() {
  WaitForSingleObject(native_->thread, INFINITE);
  CloseHandle(native_->thread);
  FreeLibrary(native_->library);  // not the last hold: whoever called into the library has one
}

void at_unload(void (* /*end_threads*/)()) {}

}  // namespace recurra::os

#endif
