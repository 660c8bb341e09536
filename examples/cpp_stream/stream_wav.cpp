// Runs Silero VAD over a WAV file one frame at a time, as an audio callback would.

#include <recurra/recurra.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr std::int64_t kRate = 16000;
constexpr std::int64_t kFrame = 512;
// The model also takes this many samples from before the frame.
constexpr std::int64_t kContext = 64;

class VoiceDetector {
 public:
  explicit VoiceDetector(const recurra::Session& session)
      : stream_(session.stream({.state = {{"stateN", "state"}}})) {
    // The first step plans and allocates, so take it before the audio starts.
    stream_.step(feeds_);
    stream_.reset();
  }
  // The feeds point into the object.
  VoiceDetector(const VoiceDetector&) = delete;
  VoiceDetector& operator=(const VoiceDetector&) = delete;

  // Safe in an audio callback: no allocation, lock or system call.
  float speech_probability(std::span<const float> frame) {
    std::copy(window_.end() - kContext, window_.end(), window_.begin());
    std::ranges::copy(frame, window_.begin() + kContext);
    return *stream_.step(feeds_)[0].data<float>();
  }

 private:
  recurra::Stream stream_;
  std::array<float, kContext + kFrame> window_ = {};
  recurra::Feeds feeds_ = {
      {"input", recurra::Tensor::borrow({1, kContext + kFrame}, window_.data())},
      {"sr", recurra::Tensor::borrow({}, &kRate)}};
};

// Zero past the end of `bytes`.
template <class T>
T number_at(std::string_view bytes, std::size_t offset) {
  T number = 0;
  if (offset + sizeof number <= bytes.size()) std::memcpy(&number, &bytes[offset], sizeof number);
  return number;
}

std::string_view find_chunk(std::string_view wav, std::string_view name) {
  if (!wav.starts_with("RIFF")) return {};
  for (std::size_t at = 12; at + 8 <= wav.size();) {
    const std::size_t size = number_at<std::uint32_t>(wav, at + 4);
    // A recorder that writes to a pipe leaves the size at zero.
    if (wav.substr(at, 4) == name) return wav.substr(at + 8, size == 0 ? wav.size() : size);
    at += 8 + size + size % 2;
  }
  return {};
}

// The average of the channels of a file of 16-bit samples at 16 kHz.
std::vector<float> read_wav(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  const std::string wav(std::istreambuf_iterator<char>(file), {});
  const std::string_view format = find_chunk(wav, "fmt ");
  const std::string_view data = find_chunk(wav, "data");
  const std::size_t channels = number_at<std::uint16_t>(format, 2);
  if (channels == 0 || data.empty() || number_at<std::uint32_t>(format, 4) != kRate ||
      number_at<std::uint16_t>(format, 14) != 16) {
    throw std::runtime_error(path + " is not a WAV file of 16-bit samples at 16 kHz. Convert it: " +
                             "ffmpeg -i " + path + " -ar 16000 converted.wav");
  }
  std::vector<float> samples(data.size() / 2 / channels);
  const float scale = 1 / (32768 * static_cast<float>(channels));
  for (std::size_t i = 0; i < samples.size() * channels; ++i) {
    samples[i / channels] += scale * static_cast<float>(number_at<std::int16_t>(data, 2 * i));
  }
  return samples;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: stream_wav silero_vad.onnx SPEECH.wav\n", stderr);
    return 2;
  }
  recurra::SessionOptions options;
  options.threads = 1;
  VoiceDetector detector(recurra::Session(argv[1], options));
  const std::vector<float> samples = read_wav(argv[2]);
  for (std::size_t start = 0; start + kFrame <= samples.size(); start += kFrame) {
    const float probability = detector.speech_probability({&samples[start], kFrame});
    std::printf("%.3f %.4f\n", static_cast<double>(start) / kRate, probability);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
