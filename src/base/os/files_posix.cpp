#ifndef _WIN32

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "base/os/files.h"

namespace recurra::os {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

[[noreturn]] void throw_errno(int code = errno) {
  throw std::system_error(code, std::generic_category());
}

int descriptor_of(const OpenFile& file) { return static_cast<int>(file.native()); }

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    if (error) return path;
    path = path.parent_path() / target;
  }
  throw_errno(ELOOP);
}

std::string descriptor_path(int descriptor) { return message("/proc/self/fd/", descriptor); }

// Calls `create` with new names beside `path` until one is free.
template <class Create>
fs::path create_beside(const fs::path& path, const Create& create) {
  static std::atomic<unsigned> count = 0;
  while (true) {
    fs::path name = folder_of(path) / message(".recurra-", getpid(), "-", count++, ".tmp");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) throw_errno();
  }
}

int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
  if (descriptor < 0 || access(descriptor_path(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
#endif
  return -1;
}

bool reaches_the_disk(int descriptor) {
#ifdef F_FULLFSYNC
  // On macOS, fsync leaves the bytes in the drive's cache. Not every file system has this.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
#endif
  return fsync(descriptor) == 0;
}

}  // namespace

void OpenFile::reset(std::intptr_t native) noexcept {
  if (is_open()) close(descriptor_of(*this));
  native_ = native;
}

FileReader::FileReader(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  file_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file_.is_open() || fstat(descriptor_of(file_), &status) != 0) throw_errno();
  if (S_ISREG(status.st_mode)) type_ = fs::file_type::regular;
  if (S_ISDIR(status.st_mode)) type_ = fs::file_type::directory;
  size_bytes_ = status.st_size;
}

std::int64_t FileReader::read_some(std::int64_t offset_bytes, void* to, std::int32_t bytes) const {
  while (true) {
    const ssize_t count = pread(descriptor_of(file_), to, bytes, offset_bytes);
    if (count >= 0) return count;
    if (errno != EINTR) throw_errno();
  }
}

FileReplacement::FileReplacement(const fs::path& path) : path_(follow_links(path)) {
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  // A rename would replace a write-protected file.
  if (exists && access(path_.c_str(), W_OK) != 0) throw_errno();
  file_.reset(open_unnamed(folder_of(path_)));
  if (!file_.is_open()) {
    temporary_ = create_beside(path_, [&](const char* name) {
      file_.reset(open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode));
      return file_.is_open();
    });
  }
  if (exists) fchmod(descriptor_of(file_), old.st_mode & 0777);
}

FileReplacement::~FileReplacement() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileReplacement::write(std::string_view bytes) {
  // macOS refuses to write 2 GiB at once.
  constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(descriptor_of(file_), bytes.data(), bytes.substr(0, kMostBytes).size());
    if (count < 0 && errno != EINTR) throw_errno();
    if (count > 0) bytes.remove_prefix(count);
  }
}

void FileReplacement::commit() {
  if (!reaches_the_disk(descriptor_of(file_))) throw_errno();
  if (temporary_.empty()) {
    const std::string unnamed = descriptor_path(descriptor_of(file_));
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) throw_errno();
  temporary_.clear();
  // Makes the rename durable, on the file systems that can.
  OpenFile folder;
  folder.reset(open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) fsync(descriptor_of(folder));
}

bool means_no_space(const std::error_code& error) {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
}

fs::path real_path(const fs::path& path, std::error_code& error) {
  return fs::canonical(path, error);
}

}  // namespace recurra::os

#endif
