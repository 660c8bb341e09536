/* Runs the cases that cases.py wrote, through the C API. Takes their count, and that of rounds. */

#define _POSIX_C_SOURCE 200809L

#include <recurra/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kMost = 64, kLongestName = 256 };

typedef struct {
  char model[kLongestName];
  char names[3 * kMost][kLongestName];
  int steps;
  recurra_state_pair state[kMost];
  recurra_time_axis time_axes[kMost];
  recurra_stream_options options;
  size_t input_count;
  /* For each step, its inputs. */
  recurra_tensor (*inputs)[kMost];
} Case;

static void require(int holds) {
  if (holds) return;
  fputs("A case cannot be read or written.\n", stderr);
  exit(2);
}

static FILE* open_part(int number, const char* name, const char* mode) {
  char path[64];
  snprintf(path, sizeof path, "%d/%s", number, name);
  FILE* const file = fopen(path, mode);
  require(file != NULL);
  return file;
}

static void read_input(FILE* file, recurra_tensor* input) {
  static const size_t kElementBytes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};
  require(fscanf(file, "%d %d", &input->dtype, &input->rank) == 2);
  input->bytes = kElementBytes[input->dtype];
  for (int axis = 0, size = 0; axis < input->rank; ++axis) {
    require(fscanf(file, "%d", &size) == 1);
    input->shape[axis] = size;
    input->bytes *= size;
  }
}

static void read_case(int number, Case* c) {
  recurra_tensor inputs[kMost] = {{0}};
  memset(c, 0, sizeof *c);
  recurra_stream_options_init(&c->options, sizeof c->options);
  c->options.state = c->state;
  c->options.time_axes = c->time_axes;
  FILE* file = open_part(number, "case.txt", "rb");
  require(fscanf(file, "model %255s steps %d", c->model, &c->steps) == 2);
  char word[8];
  for (int names = 0; fscanf(file, "%7s", word) == 1;) {
    if (strcmp(word, "input") == 0) {
      read_input(file, &inputs[c->input_count++]);
    } else if (strcmp(word, "state") == 0) {
      require(fscanf(file, "%255s %255s", c->names[names], c->names[names + 1]) == 2);
      c->state[c->options.state_count].output = c->names[names++];
      c->state[c->options.state_count++].input = c->names[names++];
    } else {
      recurra_time_axis* const time = &c->time_axes[c->options.time_axis_count++];
      require(fscanf(file, "%255s %d", c->names[names], &time->axis) == 2);
      time->input = c->names[names++];
    }
  }
  fclose(file);

  file = open_part(number, "feeds.bin", "rb");
  c->inputs = calloc(c->steps, sizeof *c->inputs);
  for (int step = 0; step < c->steps; ++step) {
    for (size_t i = 0; i < c->input_count; ++i) {
      recurra_tensor* const input = &c->inputs[step][i];
      *input = inputs[i];
      input->data = malloc(input->bytes + 1);
      require(fread(input->data, 1, input->bytes, file) == input->bytes);
    }
  }
  fclose(file);
}

static void free_case(Case* c) {
  for (int step = 0; step < c->steps; ++step) {
    for (size_t i = 0; i < c->input_count; ++i) free(c->inputs[step][i].data);
  }
  free(c->inputs);
}

static void write_tensors(const recurra_tensor* tensors, size_t count, FILE* file) {
  for (size_t i = 0; file != NULL && i < count; ++i) {
    const int64_t head[] = {tensors[i].dtype, tensors[i].rank};
    fwrite(head, sizeof head, 1, file);
    fwrite(tensors[i].shape, sizeof(int64_t), tensors[i].rank, file);
    fwrite(tensors[i].data, 1, tensors[i].bytes, file);
  }
}

/* Goes through the steps once. `stream` and `file` may be NULL. */
static recurra_status run_round(const Case* c, const recurra_session* session,
                                recurra_stream* stream, FILE* file) {
  const recurra_ports* ports = NULL;
  if (stream && (recurra_stream_reset(stream) || recurra_stream_ports(stream, &ports))) return 1;
  for (int step = 0; step < c->steps; ++step) {
    if (stream) {
      recurra_tensor outputs[kMost];
      const size_t count = ports->output_count;
      if (recurra_stream_step(stream, c->inputs[step], c->input_count, outputs, count)) return 1;
      write_tensors(outputs, count, file);
    } else {
      const recurra_tensors* outputs = NULL;
      if (recurra_session_run(session, c->inputs[step], c->input_count, &outputs)) return 1;
      write_tensors(outputs->items, outputs->count, file);
      recurra_tensors_free(outputs);
    }
  }
  return RECURRA_OK;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void run_case(int number, const Case* c, int rounds) {
  recurra_options options;
  recurra_options_init(&options, sizeof options);
  options.threads = 1;
  recurra_session* session = NULL;
  recurra_stream* stream = NULL;
  recurra_status status = recurra_session_from_file(c->model, &options, &session);
  if (status == RECURRA_OK && c->options.state_count + c->options.time_axis_count > 0) {
    status = recurra_stream_create(session, &c->options, &stream);
  }
  FILE* file = open_part(number, "outputs.bin", "wb");
  double best = 1e9;
  for (int round = 0; round < rounds && status == RECURRA_OK; ++round) {
    const double start = now();
    status = run_round(c, session, stream, round == 0 ? file : NULL);
    const double seconds = now() - start;
    if (seconds < best) best = seconds;
  }
  fclose(file);
  file = open_part(number, status == RECURRA_OK ? "seconds.txt" : "error.txt", "wb");
  if (status == RECURRA_OK) {
    fprintf(file, "%g", best);
  } else {
    fputs(recurra_last_error(), file);
  }
  fclose(file);
  recurra_stream_free(stream);
  recurra_session_free(session);
}

int main(int count, char** arguments) {
  static Case c;
  require(count == 3);
  for (int number = 0; number < atoi(arguments[1]); ++number) {
    read_case(number, &c);
    run_case(number, &c, atoi(arguments[2]));
    free_case(&c);
  }
  return 0;
}
