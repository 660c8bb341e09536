#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/interrupt.h"

namespace recurra {
namespace {

namespace fs = std::filesystem;

// Small enough for Ctrl-C to be prompt.
constexpr std::int64_t kPieceBytes = std::int64_t{16} << 20;
constexpr mode_t kNewFileMode = 0666;

std::string errno_text() { return std::generic_category().message(errno); }

void require_no_nul(const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    fail("the path ", quote(path.native()), " holds a NUL character. Check the path.");
  }
}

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
  fail("cannot write ", quote(path.native()), ": its links form a loop. Choose another path.");
}

std::string descriptor_path(int descriptor) { return message("/proc/self/fd/", descriptor); }

// Calls `create` with new names beside `path` until one is free. Empty if it fails otherwise.
template <class Create>
fs::path create_beside(const fs::path& path, const Create& create) {
  static std::atomic<unsigned> count = 0;
  while (true) {
    fs::path name = folder_of(path) / message(".recurra-", getpid(), "-", count++, ".tmp");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return {};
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

}  // namespace

InputFile::InputFile(const fs::path& path) : path_(path) {
  require_no_nul(path);
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) {
    const std::string cause = errno_text();
    fail("cannot open ", quote(path.native()), ": ", cause, ". Check the path.");
  }
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail(quote(path.native()), S_ISDIR(status.st_mode) ? " is a folder" : " is not a regular file",
         ". Give the path of a file.");
  }
  size_bytes_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::int64_t offset_bytes, void* to, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    check_interrupt();
    const ssize_t count = pread(descriptor_, static_cast<char*>(to) + done,
                                std::min(bytes - done, kPieceBytes), offset_bytes + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      const std::string cause = count < 0 ? errno_text() : "it shrank while it was read";
      fail("cannot read ", quote(path_.native()), ": ", cause, ". Copy the file again.");
    }
    done += count;
  }
}

AtomicFile::AtomicFile(const fs::path& path) : path_(follow_links(path)) {
  require_no_nul(path);
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if ((exists && !S_ISREG(old.st_mode)) || !path_.has_filename()) {
    fail("cannot write ", quote(path.native()), ": it is not a regular file. Give a file's path.");
  }
  // A rename would replace a write-protected file.
  if (exists && access(path_.c_str(), W_OK) != 0) fail_with_errno();
  descriptor_ = open_unnamed(folder_of(path_));
  if (descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode);
      return descriptor_ >= 0;
    });
    if (temporary_.empty()) fail_with_errno();
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  constexpr std::size_t kBufferBytes = 1 << 16;
  if (buffer_.size() + bytes.size() <= kBufferBytes) {
    buffer_ += bytes;
    return;
  }
  write_through(buffer_);
  buffer_.clear();
  write_through(bytes);
}

void AtomicFile::commit() {
  write_through(buffer_);
  buffer_.clear();
  if (fsync(descriptor_) != 0) fail_with_errno();
  if (temporary_.empty()) {
    const std::string unnamed = descriptor_path(descriptor_);
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
    if (temporary_.empty()) fail_with_errno();
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
  // Makes the rename durable, on the file systems that can.
  const int folder = open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno();
    if (count > 0) bytes.remove_prefix(count);
  }
}

void AtomicFile::fail_with_errno() const {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  const std::string cause = errno_text();
  fail("cannot write ", quote(path_.native()), ": ", cause, ". Any earlier file is unchanged. ",
       full ? "Free some space" : "Check the folder", ", or choose another path.");
}

}  // namespace recurra
