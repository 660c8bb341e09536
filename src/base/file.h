#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace recurra {

/// A regular file, open for reading. Failures throw Error, naming the file.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  std::int64_t size_bytes() const { return size_bytes_; }
  void read(std::int64_t offset_bytes, void* to, std::int64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::int64_t size_bytes_ = 0;
};

/// Writes a file so that, whatever happens, its path holds the old contents or all of the new. If
/// the path is a link, the file behind it is replaced. Failures throw Error, naming the file.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  /// Discards what was written, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// Puts the contents on the disk, and then under the path.
  void commit();

 private:
  void write_through(std::string_view bytes);
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  /// Empty while the contents have no name, so that a killed process leaves nothing behind.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::string buffer_;
};

}  // namespace recurra
