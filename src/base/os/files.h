#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <system_error>

// Failures throw std::system_error, which base/file.h puts into words.
namespace recurra::os {

/// A descriptor or a handle, closed when it goes.
class OpenFile {
 public:
  OpenFile() = default;
  ~OpenFile() { reset(); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  bool is_open() const { return native_ != -1; }
  std::intptr_t native() const { return native_; }
  void reset(std::intptr_t native = -1) noexcept;

 private:
  std::intptr_t native_ = -1;
};

/// Opens whatever is at a path, without waiting for it.
class FileReader {
 public:
  explicit FileReader(const std::filesystem::path& path);

  /// `regular`, `directory` or `unknown`.
  std::filesystem::file_type type() const { return type_; }
  std::int64_t size_bytes() const { return size_bytes_; }
  /// Gives how many bytes it read, which is 0 only at the end of the file.
  std::int64_t read_some(std::int64_t offset_bytes, void* to, std::int32_t bytes) const;

 private:
  OpenFile file_;
  std::filesystem::file_type type_ = std::filesystem::file_type::unknown;
  std::int64_t size_bytes_ = 0;
};

/// New contents for the regular file at a path or behind a link, or for a file that is not yet.
class FileReplacement {
 public:
  explicit FileReplacement(const std::filesystem::path& path);
  /// Discards the contents, unless they were committed.
  ~FileReplacement();

  void write(std::string_view bytes);
  /// Puts the contents on the disk, and then under the path in one step.
  void commit();

 private:
  std::filesystem::path path_;
  /// Empty while the system itself would discard the contents of a killed process.
  std::filesystem::path temporary_;
  OpenFile file_;
};

/// Whether a failure says that the disk, or the user's share of it, is full.
bool means_no_space(const std::error_code& error);

/// An absolute path with every link resolved. Empty, with `error` set, if nothing is there.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

}  // namespace recurra::os
