/* Runs Silero VAD on raw 16-bit mono samples at 16 kHz, as they arrive on standard input. */

#include <recurra/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

/* The model takes each frame together with the samples before it. */
enum { kRate = 16000, kFrame = 512, kContext = 64 };

static void check(recurra_status status) {
  if (status == RECURRA_OK) return;
  fprintf(stderr, "error: %s\n", recurra_last_error());
  exit(1);
}

static recurra_stream* open_detector(const char* path) {
  recurra_options options;
  check(recurra_options_init(&options, sizeof options));
  options.threads = 1;
  recurra_session* session;
  check(recurra_session_from_file(path, &options, &session));

  const recurra_state_pair state = {.output = "stateN", .input = "state"};
  recurra_stream_options how;
  check(recurra_stream_options_init(&how, sizeof how));
  how.state = &state;
  how.state_count = 1;
  recurra_stream* stream;
  check(recurra_stream_create(session, &how, &stream));
  recurra_session_free(session); /* the stream keeps what it needs */
  return stream;
}

int main(int count, char** arguments) {
  if (count != 2) {
    fputs("usage: detect_speech silero_vad.onnx < samples.raw\n", stderr);
    return 2;
  }
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
#endif
  recurra_stream* const stream = open_detector(arguments[1]);

  float window[kContext + kFrame] = {0};
  int64_t rate = kRate;
  float probability;
  const recurra_tensor inputs[] = {
      {"input", window, sizeof window, RECURRA_FLOAT32, 2, {1, kContext + kFrame}},
      {"sr", &rate, sizeof rate, RECURRA_INT64, 0, {0}}};
  const recurra_tensor output = {"output", &probability, sizeof probability, RECURRA_FLOAT32,
                                 2,        {1, 1}};

  /* After this, a step is safe in an audio callback. */
  const char* caveats;
  check(recurra_stream_prepare(stream, inputs, 2, &caveats));
  if (caveats != NULL) fputs(caveats, stderr);

  int16_t samples[kFrame];
  for (long frame = 0; fread(samples, sizeof samples, 1, stdin) == 1; ++frame) {
    memmove(window, window + kFrame, kContext * sizeof(float));
    for (int i = 0; i < kFrame; ++i) window[kContext + i] = samples[i] / 32768.0F;
    check(recurra_stream_step_into(stream, inputs, 2, &output, 1));
    printf("%.3f %.5f\n", (double)frame * kFrame / kRate, probability);
    fflush(stdout);
  }
  recurra_stream_free(stream);
  return 0;
}
