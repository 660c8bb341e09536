#pragma once

#include <chrono>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace recurra {

/// A new folder, removed when this goes. Its name is in no single code page of Windows.
class ScratchFolder {
 public:
  ScratchFolder() {
    do {
      const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
      path_ = std::filesystem::temp_directory_path() / path_from(message("recurra-é-模-🎧-", now));
    } while (!std::filesystem::create_directory(path_));
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace recurra
