#include "base/file.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/interrupt.h"

namespace recurra {
namespace {

namespace fs = std::filesystem;

// Small enough for Ctrl-C to be prompt.
constexpr std::int64_t kPieceBytes = std::int64_t{16} << 20;

void require_no_nul(const fs::path& path) {
  if (path.native().find(fs::path::value_type{}) != std::string::npos) {
    fail("the path ", quote(text_of(path)), " holds a NUL character. Check the path.");
  }
}

os::FileReader open_to_read(const fs::path& path) {
  require_no_nul(path);
  try {
    return os::FileReader(path);
  } catch (const std::system_error& error) {
    fail("cannot open ", quote(text_of(path)), ": ", error.code().message(), ". Check the path.");
  }
}

template <class Action>
auto explaining_failure_to_write(const fs::path& path, const Action& action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::too_many_symbolic_link_levels) {
      fail("cannot write ", quote(text_of(path)), ": its links form a loop. Choose another path.");
    }
    fail("cannot write ", quote(text_of(path)), ": ", error.code().message(),
         ". Any earlier file is unchanged. ",
         os::means_no_space(error.code()) ? "Free some space" : "Check the folder",
         ", or choose another path.");
  }
}

os::FileReplacement open_to_replace(const fs::path& path) {
  require_no_nul(path);
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if ((fs::exists(old) && !fs::is_regular_file(old)) || !path.has_filename()) {
    fail("cannot write ", quote(text_of(path)), ": it is not a regular file. Give a file's path.");
  }
  return explaining_failure_to_write(path, [&] { return os::FileReplacement(path); });
}

}  // namespace

std::string text_of(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

fs::path path_from(std::string_view text) {
  try {
    return std::u8string(text.begin(), text.end());
  } catch (const std::system_error&) {
    fail("the path ", quote(text), " is not UTF-8. Give it in that encoding.");
  }
}

InputFile::InputFile(const fs::path& path) : path_(path), file_(open_to_read(path)) {
  if (file_.type() != fs::file_type::regular) {
    fail(quote(text_of(path)),
         file_.type() == fs::file_type::directory ? " is a folder" : " is not a regular file",
         ". Give the path of a file.");
  }
}

void InputFile::read(std::int64_t offset_bytes, void* to, std::int64_t bytes) const {
  const auto refuse = [&](std::string_view cause) {
    fail("cannot read ", quote(text_of(path_)), ": ", cause, ". Copy the file again.");
  };
  for (std::int64_t done = 0, count = 0; done < bytes; done += count) {
    check_interrupt();
    try {
      count = file_.read_some(offset_bytes + done, static_cast<char*>(to) + done,
                              static_cast<std::int32_t>(std::min(bytes - done, kPieceBytes)));
    } catch (const std::system_error& error) {
      refuse(error.code().message());
    }
    if (count == 0) refuse("it shrank while it was read");
  }
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path), file_(open_to_replace(path)) {}

void AtomicFile::write(std::string_view bytes) {
  constexpr std::size_t kBufferBytes = 1 << 16;
  if (buffer_.size() + bytes.size() <= kBufferBytes) {
    buffer_ += bytes;
    return;
  }
  explaining_failure_to_write(path_, [&] {
    file_.write(buffer_);
    buffer_.clear();
    file_.write(bytes);
  });
}

void AtomicFile::commit() {
  explaining_failure_to_write(path_, [&] {
    file_.write(buffer_);
    buffer_.clear();
    file_.commit();
  });
}

}  // namespace recurra
