#ifdef _WIN32

#include <windows.h>

#include <atomic>
#include <string>

#include "base/error.h"
#include "base/os/files.h"

namespace recurra::os {
namespace {

namespace fs = std::filesystem;

// An open file does not stop others from replacing it, as on the other systems.
constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// As an errno where there is one: Windows words its own in the user's code page, not in UTF-8.
std::error_code last_error() {
  const std::error_code error(static_cast<int>(GetLastError()), std::system_category());
  switch (error.value()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
      return std::make_error_code(std::errc::no_such_file_or_directory);
    case ERROR_ACCESS_DENIED:
      return std::make_error_code(std::errc::permission_denied);
    case ERROR_SHARING_VIOLATION:
      return std::make_error_code(std::errc::device_or_resource_busy);
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
      return std::make_error_code(std::errc::no_space_on_device);
    default:
      return error;
  }
}

[[noreturn]] void throw_last_error() { throw std::system_error(last_error()); }

HANDLE handle_of(const OpenFile& file) { return reinterpret_cast<HANDLE>(file.native()); }

// The form of a path that may be longer than 260 characters.
std::wstring extended(const fs::path& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(GetFullPathNameW(path.c_str(), full.size(), full.data(), nullptr));
  if (full.empty() || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

bool open_file(OpenFile& file, const fs::path& path, DWORD access, DWORD disposition, DWORD flags) {
  file.reset(reinterpret_cast<std::intptr_t>(CreateFileW(extended(path).c_str(), access, kShareAll,
                                                         nullptr, disposition, flags, nullptr)));
  return file.is_open();
}

}  // namespace

void OpenFile::reset(std::intptr_t native) noexcept {
  if (is_open()) CloseHandle(handle_of(*this));
  native_ = native;
}

FileReader::FileReader(const fs::path& path) {
  // The flag lets a folder be opened.
  if (!open_file(file_, path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS)) {
    throw_last_error();
  }
  if (GetFileType(handle_of(file_)) != FILE_TYPE_DISK) return;
  BY_HANDLE_FILE_INFORMATION facts = {};
  if (GetFileInformationByHandle(handle_of(file_), &facts) == 0) throw_last_error();
  const bool is_folder = (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  type_ = is_folder ? fs::file_type::directory : fs::file_type::regular;
  size_bytes_ = std::int64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow;
}

std::int64_t FileReader::read_some(std::int64_t offset_bytes, void* to, std::int32_t bytes) const {
  OVERLAPPED place = {};
  place.Offset = static_cast<DWORD>(offset_bytes);
  place.OffsetHigh = static_cast<DWORD>(offset_bytes >> 32);
  DWORD count = 0;
  if (ReadFile(handle_of(file_), to, bytes, &count, &place) == 0 &&
      GetLastError() != ERROR_HANDLE_EOF) {
    throw_last_error();
  }
  return count;
}

FileReplacement::FileReplacement(const fs::path& path) {
  std::error_code absent;
  path_ = real_path(path, absent);
  if (absent) path_ = extended(path);
  const DWORD attributes = GetFileAttributesW(path_.c_str());
  if (attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_READONLY) != 0) {
    throw std::system_error(std::make_error_code(std::errc::permission_denied));
  }
  static std::atomic<unsigned> count = 0;
  while (true) {
    fs::path name = path_;
    name.replace_filename(message(".recurra-", GetCurrentProcessId(), "-", count++, ".tmp"));
    if (open_file(file_, name, GENERIC_WRITE, CREATE_NEW, FILE_ATTRIBUTE_NORMAL)) {
      temporary_ = std::move(name);
      return;
    }
    if (GetLastError() != ERROR_FILE_EXISTS) throw_last_error();
  }
}

FileReplacement::~FileReplacement() {
  file_.reset();
  if (!temporary_.empty()) DeleteFileW(temporary_.c_str());
}

void FileReplacement::write(std::string_view bytes) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  while (!bytes.empty()) {
    DWORD count = 0;
    if (WriteFile(handle_of(file_), bytes.data(), bytes.substr(0, kMostBytes).size(), &count,
                  nullptr) == 0) {
      throw_last_error();
    }
    bytes.remove_prefix(count);
  }
}

void FileReplacement::commit() {
  if (FlushFileBuffers(handle_of(file_)) == 0) throw_last_error();
  file_.reset();
  // A reader, such as a virus scanner, keeps the old file from being replaced for a moment.
  constexpr int kTries = 20;
  constexpr DWORD kPauseMilliseconds = 50;
  for (int tries = 1; MoveFileExW(temporary_.c_str(), path_.c_str(),
                                  MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) == 0;
       ++tries) {
    const DWORD error = GetLastError();
    if (tries == kTries || (error != ERROR_ACCESS_DENIED && error != ERROR_SHARING_VIOLATION)) {
      throw_last_error();
    }
    Sleep(kPauseMilliseconds);
  }
  temporary_.clear();
}

bool means_no_space(const std::error_code& error) { return error == std::errc::no_space_on_device; }

fs::path real_path(const fs::path& path, std::error_code& error) {
  OpenFile file;
  std::wstring name;
  if (open_file(file, path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS)) {
    name.resize(GetFinalPathNameByHandleW(handle_of(file), nullptr, 0, 0));
    name.resize(GetFinalPathNameByHandleW(handle_of(file), name.data(), name.size(), 0));
  }
  error = name.empty() ? last_error() : std::error_code();
  return name;
}

}  // namespace recurra::os

#endif
