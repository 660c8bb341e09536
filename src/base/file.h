#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/os/files.h"

namespace recurra {

/// A path as text, and back. Text is UTF-8; where a system's paths are bytes, it is those bytes.
std::string text_of(const std::filesystem::path& path);
std::filesystem::path path_from(std::string_view text);

/// A regular file, open for reading. Failures throw Error, naming the file.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::int64_t size_bytes() const { return file_.size_bytes(); }
  void read(std::int64_t offset_bytes, void* to, std::int64_t bytes) const;

 private:
  std::filesystem::path path_;
  os::FileReader file_;
};

/// Writes a file so that, whatever happens, its path holds the old contents or all of the new. If
/// the path is a link, the file behind it is replaced. What is not committed is discarded. Failures
/// throw Error, naming the file.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);

  void write(std::string_view bytes);
  /// Puts the contents on the disk, and then under the path.
  void commit();

 private:
  std::filesystem::path path_;
  os::FileReplacement file_;
  std::string buffer_;
};

}  // namespace recurra
