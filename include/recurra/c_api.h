/* Recurra's C99 API. Link recurra::c, or what `pkg-config --libs recurra` gives.
 *
 * Every call gives a status, and recurra_last_error() says why one failed. A failed call leaves
 * its handle usable and its state as it was. Text and paths are UTF-8, and end in NUL. Nothing that
 * a call is given needs to outlive it. Options may be NULL, which means the defaults.
 *
 * A struct with `struct_size` may gain fields at its end: fill it with its _init function, then
 * change what you need. A struct that only the library makes may gain fields too. */

#ifndef RECURRA_C_API_H
#define RECURRA_C_API_H

/* NOLINTBEGIN: this is C. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define RECURRA_API __attribute__((visibility("default")))
#elif defined(RECURRA_BUILDING_C_API)
#define RECURRA_API __declspec(dllexport)
#else
#define RECURRA_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t recurra_status;
enum {
  RECURRA_OK = 0,
  /* The call breaks a rule of this header: a null, a wrong size or count, another kind of handle,
   * or a stream that another thread is using. */
  RECURRA_MISUSE = 1,
  /* The engine refused a model, a file, an option's value, an input or an id, or lacked memory. */
  RECURRA_FAILED = 2
};

/* The place, the cause and the mend of this thread's last failure. It lasts until the next one. */
RECURRA_API const char* recurra_last_error(void);
/* Such as "0.1.0". */
RECURRA_API const char* recurra_version(void);

/* ---- Tensors ---- */

/* Element types, numbered as in ONNX. */
enum {
  RECURRA_FLOAT32 = 1,
  RECURRA_UINT8 = 2,
  RECURRA_INT8 = 3,
  RECURRA_UINT16 = 4,
  RECURRA_INT16 = 5,
  RECURRA_INT32 = 6,
  RECURRA_INT64 = 7,
  RECURRA_BOOL = 9,
  RECURRA_FLOAT16 = 10,
  RECURRA_FLOAT64 = 11,
  RECURRA_UINT32 = 12,
  RECURRA_UINT64 = 13
};

#define RECURRA_MAX_RANK 12

/* Describes a dense row-major array. The library never writes to an input. */
typedef struct recurra_tensor {
  /* The input, output, state or weight that this is. For an input or an output, NULL means the one
   * at this tensor's own position. */
  const char* name;
  /* Aligned for the element type. */
  void* data;
  /* The size of the memory at `data`, which must be exactly what the type and the shape take. */
  size_t bytes;
  int32_t dtype;
  int32_t rank;
  int64_t shape[RECURRA_MAX_RANK];
} recurra_tensor;

/* Named tensors that the library made. They are the caller's to free. */
typedef struct recurra_tensors {
  const recurra_tensor* items;
  size_t count;
} recurra_tensors;

/* Like every _free function, it takes NULL too. */
RECURRA_API void recurra_tensors_free(const recurra_tensors* tensors);

/* What a model declares about an input or an output. */
typedef struct recurra_port {
  const char* name;
  /* 0 and -1 if the model does not say. */
  int32_t dtype;
  int32_t rank;
  /* For each axis, its size or -1, and its name or "". */
  const int64_t* shape;
  const char* const* axis_names;
  /* In a session's call, its tensor may be absent, which a dtype of 0 says. */
  bool is_optional;
} recurra_port;

/* It lasts as long as the handle that gave it. */
typedef struct recurra_ports {
  const recurra_port* inputs;
  size_t input_count;
  const recurra_port* outputs;
  size_t output_count;
} recurra_ports;

typedef struct recurra_names {
  const char* const* items;
  size_t count;
} recurra_names;

/* ---- Sessions. Any number of threads may use one at once. ---- */

enum { RECURRA_PRECISION_FP32 = 0, RECURRA_PRECISION_BF16 = 1, RECURRA_PRECISION_INT8 = 2 };

/* The fields are those of recurra/options.h. */
typedef struct recurra_options {
  size_t struct_size;
  /* 0 means the cores that the process may use. */
  int32_t threads;
  int32_t precision;
  int64_t max_nesting;
  int64_t max_tensor_bytes;
  int64_t max_loop_trips;
  int64_t max_memory_bytes;
  double max_load_seconds;
  double max_call_seconds;
} recurra_options;

/* Here and in the other _init functions, `struct_size` is the caller's `sizeof`. */
RECURRA_API recurra_status recurra_options_init(recurra_options* options, size_t struct_size);

typedef struct recurra_session recurra_session;

/* A call that makes something sets its last argument to NULL if it fails. */
RECURRA_API recurra_status recurra_session_from_file(const char* path,
                                                     const recurra_options* options,
                                                     recurra_session** session);
RECURRA_API recurra_status recurra_session_from_bytes(const void* model, size_t bytes,
                                                      const recurra_options* options,
                                                      recurra_session** session);
/* Its streams and pools go on working. When the last session, stream, pool and trainer is freed,
 * the library's threads end. */
RECURRA_API void recurra_session_free(recurra_session* session);

RECURRA_API recurra_status recurra_session_ports(const recurra_session* session,
                                                 const recurra_ports** ports);
/* One of the file's own entries, such as a sample rate; NULL if it has none with this key. */
RECURRA_API recurra_status recurra_session_metadata(const recurra_session* session, const char* key,
                                                    const char** value);

/* What the engine had to assume about the file, or NULL. Show it to the user. */
RECURRA_API recurra_status recurra_session_guesses(const recurra_session* session,
                                                   const char** guesses);

/* Takes a tensor for each input, and gives every output, in the model's order. */
RECURRA_API recurra_status recurra_session_run(const recurra_session* session,
                                               const recurra_tensor* inputs, size_t input_count,
                                               const recurra_tensors** outputs);
/* The same into the caller's memory. Each of `outputs` has its output's type and shape, and
 * overlaps no other tensor of the call. If the call fails, they hold anything. */
RECURRA_API recurra_status recurra_session_run_into(const recurra_session* session,
                                                    const recurra_tensor* inputs,
                                                    size_t input_count,
                                                    const recurra_tensor* outputs,
                                                    size_t output_count);

/* ---- Streams, as in recurra/stream.h. One thread at a time may use one. ---- */

/* An output, and the input that takes it on the next step. */
typedef struct recurra_state_pair {
  const char* output;
  const char* input;
} recurra_state_pair;

typedef struct recurra_time_axis {
  const char* input;
  int32_t axis;
} recurra_time_axis;

typedef struct recurra_stream_options {
  size_t struct_size;
  /* For a model with state among its inputs and outputs. It starts as zeros. */
  const recurra_state_pair* state;
  size_t state_count;
  /* For a whole-sequence model: the inputs that are fed in chunks. */
  const recurra_time_axis* time_axes;
  size_t time_axis_count;
  /* Not 0: the model may look a bounded way ahead, and frames come out once they are final. */
  size_t delay;
} recurra_stream_options;

RECURRA_API recurra_status recurra_stream_options_init(recurra_stream_options* options,
                                                       size_t struct_size);

typedef struct recurra_stream recurra_stream;

RECURRA_API recurra_status recurra_stream_create(const recurra_session* session,
                                                 const recurra_stream_options* options,
                                                 recurra_stream** stream);
RECURRA_API void recurra_stream_free(recurra_stream* stream);

/* The inputs and outputs that are not state. */
RECURRA_API recurra_status recurra_stream_ports(const recurra_stream* stream,
                                                const recurra_ports** ports);
/* Gets ready for real time, for every block up to the size of `largest`. Sets `caveats` to NULL if
 * steps and resets will make no allocation, lock or system call, or else to the reasons, one on
 * each line, which last until the next call of this. */
RECURRA_API recurra_status recurra_stream_prepare(recurra_stream* stream,
                                                  const recurra_tensor* largest, size_t input_count,
                                                  const char** caveats);
/* Takes a chunk, and writes the outputs as recurra_session_run_into does. */
RECURRA_API recurra_status recurra_stream_step_into(recurra_stream* stream,
                                                    const recurra_tensor* inputs,
                                                    size_t input_count,
                                                    const recurra_tensor* outputs,
                                                    size_t output_count);
/* The same for a caller that does not know the outputs' shapes. It fills in `outputs`, whose
 * memory is the stream's and lasts until the next step returns. */
RECURRA_API recurra_status recurra_stream_step(recurra_stream* stream, const recurra_tensor* inputs,
                                               size_t input_count, recurra_tensor* outputs,
                                               size_t output_count);
/* With `delay`: ends the sequence, gives the frames that were waiting, and resets the stream. */
RECURRA_API recurra_status recurra_stream_flush(recurra_stream* stream, recurra_tensor* outputs,
                                                size_t output_count);
/* How many input frames, at most, an output frame waits for. */
RECURRA_API recurra_status recurra_stream_delay(const recurra_stream* stream, int64_t* frames);
RECURRA_API recurra_status recurra_stream_reset(recurra_stream* stream);
RECURRA_API recurra_status recurra_stream_reset_rows(recurra_stream* stream, const int64_t* rows,
                                                     size_t row_count);
/* A copy of the state; empty before the first step. */
RECURRA_API recurra_status recurra_stream_get_state(const recurra_stream* stream,
                                                    const recurra_tensors** state);
RECURRA_API recurra_status recurra_stream_set_state(recurra_stream* stream,
                                                    const recurra_tensor* state, size_t count);

/* ---- Pools of streams, as in recurra/stream_pool.h. One thread at a time may use one. ---- */

typedef struct recurra_pool recurra_pool;

RECURRA_API recurra_status recurra_pool_create(const recurra_session* session,
                                               const recurra_stream_options* options,
                                               recurra_pool** pool);
RECURRA_API void recurra_pool_free(recurra_pool* pool);

RECURRA_API recurra_status recurra_pool_ports(const recurra_pool* pool,
                                              const recurra_ports** ports);
/* A new stream, which goes on from `saved` unless `count` is 0. No id is given twice. */
RECURRA_API recurra_status recurra_pool_open(recurra_pool* pool, const recurra_tensor* saved,
                                             size_t count, int64_t* id);
RECURRA_API recurra_status recurra_pool_close(recurra_pool* pool, int64_t id);
/* How many streams are open. */
RECURRA_API recurra_status recurra_pool_size(const recurra_pool* pool, size_t* size);
RECURRA_API recurra_status recurra_pool_get_state(const recurra_pool* pool, int64_t id,
                                                  const recurra_tensors** state);
/* As a stream's, with a row for each of `ids`, in that order. */
RECURRA_API recurra_status recurra_pool_step_into(recurra_pool* pool, const int64_t* ids,
                                                  size_t id_count, const recurra_tensor* inputs,
                                                  size_t input_count, const recurra_tensor* outputs,
                                                  size_t output_count);
RECURRA_API recurra_status recurra_pool_step(recurra_pool* pool, const int64_t* ids,
                                             size_t id_count, const recurra_tensor* inputs,
                                             size_t input_count, recurra_tensor* outputs,
                                             size_t output_count);

/* ---- Inspection, as in recurra/inspect.h. It describes even a model that cannot run. ---- */

typedef struct recurra_count {
  const char* name;
  int64_t value;
} recurra_count;

typedef struct recurra_cell {
  const char* op_type;
  const char* name;
  const char* direction;
  /* -1 if the model does not say. */
  int64_t hidden_size;
} recurra_cell;

typedef struct recurra_model_info {
  const char* producer;
  recurra_ports ports;
  /* Each domain's version, and how many nodes each op has. */
  const recurra_count* opsets;
  size_t opset_count;
  const recurra_count* ops;
  size_t op_count;
  const recurra_cell* cells;
  size_t cell_count;
  /* What would stop a session. */
  recurra_names missing_ops;
  recurra_names unsupported_types;
  int64_t parameters;
  int64_t constant_bytes;
} recurra_model_info;

/* Of the options, only the limits matter. */
RECURRA_API recurra_status recurra_inspect_file(const char* path, const recurra_options* options,
                                                const recurra_model_info** info);
RECURRA_API recurra_status recurra_inspect_bytes(const void* model, size_t bytes,
                                                 const recurra_options* options,
                                                 const recurra_model_info** info);
RECURRA_API void recurra_model_info_free(const recurra_model_info* info);

/* ---- Training, as in recurra/trainer.h and recurra/optimizer.h, which describe the fields. Calls
 * from several threads take turns. The library for inference has none of these functions. ---- */

enum {
  RECURRA_SGD = 0,
  RECURRA_ADAM = 1,
  RECURRA_ADAMW = 2,
  RECURRA_RMSPROP = 3,
  RECURRA_LAMB = 4
};

/* A hyperparameter, such as "learning_rate", that some weights have in place of the optimizer's.
 * `weights` is a name, or a pattern with `*`. A flag's value is 0 or 1. */
typedef struct recurra_weight_setting {
  const char* weights;
  const char* hyperparameter;
  double value;
} recurra_weight_setting;

typedef struct recurra_optimizer_options {
  size_t struct_size;
  int32_t kind;
  bool nesterov;
  bool amsgrad;
  bool centered;
  bool bias_correction;
  const recurra_weight_setting* settings;
  size_t setting_count;
  double learning_rate;
  double weight_decay;
  double momentum;
  double dampening;
  double beta1;
  double beta2;
  double eps;
  double alpha;
  double max_weight_norm;
} recurra_optimizer_options;

RECURRA_API recurra_status recurra_optimizer_options_init(recurra_optimizer_options* options,
                                                          size_t struct_size);

typedef struct recurra_numbers {
  const double* items;
  size_t count;
} recurra_numbers;

/* NULL text and empty lists mean the defaults. */
typedef struct recurra_loss_options {
  size_t struct_size;
  /* Such as "mse" or "cross_entropy". */
  const char* name;
  /* The tensor that it judges. */
  const char* output;
  const char* variance;
  recurra_numbers class_weights;
  recurra_numbers quantiles;
  recurra_numbers pos_weight;
  bool sum;
  bool probabilities;
  bool zero_infinity;
  bool batch_first;
  bool log_variance;
  bool full;
  /* In the sum of several losses. */
  double weight;
  int64_t ignore_index;
  int64_t blank;
  double label_smoothing;
  double delta;
  double eps;
} recurra_loss_options;

RECURRA_API recurra_status recurra_loss_options_init(recurra_loss_options* options,
                                                     size_t struct_size);

typedef struct recurra_trainer_options {
  size_t struct_size;
  const recurra_options* engine;
  const recurra_optimizer_options* optimizer;
  /* None means "mse" on the first output. */
  const recurra_loss_options* const* losses;
  size_t loss_count;
  /* With NULL items, all the model's weights. */
  recurra_names trainable;
  recurra_names frozen;
  /* Groups that each train as one tensor. With NULL, the engine decides. */
  const recurra_names* tied;
  size_t tied_count;
  const recurra_state_pair* state;
  size_t state_count;
  bool carry_cell_state;
  bool recompute;
  /* 0 means no clipping. */
  double clip_norm;
  uint64_t seed;
  int64_t accumulate;
} recurra_trainer_options;

RECURRA_API recurra_status recurra_trainer_options_init(recurra_trainer_options* options,
                                                        size_t struct_size);

/* What a judged tensor should have been. All but `values` may be NULL. */
typedef struct recurra_target {
  /* The loss's `output`; needed only if there are several losses. */
  const char* output;
  const recurra_tensor* values;
  const recurra_tensor* mask;
  const recurra_tensor* input_lengths;
  const recurra_tensor* target_lengths;
} recurra_target;

typedef struct recurra_step_result {
  /* From before the update, and how many terms its mean is over. */
  double loss;
  double terms;
  double gradient_norm;
  bool updated;
  /* The loss or a gradient was not finite, and nothing changed. */
  bool skipped;
} recurra_step_result;

typedef struct recurra_trainer recurra_trainer;

RECURRA_API recurra_status recurra_trainer_from_file(const char* path,
                                                     const recurra_trainer_options* options,
                                                     recurra_trainer** trainer);
RECURRA_API recurra_status recurra_trainer_from_bytes(const void* model, size_t bytes,
                                                      const recurra_trainer_options* options,
                                                      recurra_trainer** trainer);
RECURRA_API recurra_status recurra_trainer_resume(const char* checkpoint,
                                                  const recurra_options* options,
                                                  recurra_trainer** trainer);
RECURRA_API void recurra_trainer_free(recurra_trainer* trainer);

/* The inputs that a step takes. There are no outputs. */
RECURRA_API recurra_status recurra_trainer_ports(const recurra_trainer* trainer,
                                                 const recurra_ports** ports);
/* What the engine had to guess about the model's weights, or NULL. Show it to the user. */
RECURRA_API recurra_status recurra_trainer_guesses(const recurra_trainer* trainer,
                                                   const char** guesses);
/* One update, or with `accumulate` a part of one. `result` may be NULL. */
RECURRA_API recurra_status recurra_trainer_step(recurra_trainer* trainer,
                                                const recurra_tensor* inputs, size_t input_count,
                                                const recurra_target* targets, size_t target_count,
                                                recurra_step_result* result);
/* Makes an update now from the steps that wait for one. `updated` may be NULL. */
RECURRA_API recurra_status recurra_trainer_flush(recurra_trainer* trainer, bool* updated);
/* The loss with Dropout off. Nothing changes. */
RECURRA_API recurra_status recurra_trainer_evaluate(
    recurra_trainer* trainer, const recurra_tensor* inputs, size_t input_count,
    const recurra_target* targets, size_t target_count, recurra_step_result* result);
/* The gradients that a step would find, before clipping. */
RECURRA_API recurra_status recurra_trainer_gradients(
    recurra_trainer* trainer, const recurra_tensor* inputs, size_t input_count,
    const recurra_target* targets, size_t target_count, const recurra_tensors** gradients);
RECURRA_API recurra_status recurra_trainer_reset_state(recurra_trainer* trainer);
/* Changes hyperparameters, such as the learning rate, from the next step on. */
RECURRA_API recurra_status recurra_trainer_set_optimizer(recurra_trainer* trainer,
                                                         const recurra_optimizer_options* options);
RECURRA_API recurra_status recurra_trainer_steps(const recurra_trainer* trainer, int64_t* steps);
RECURRA_API recurra_status recurra_trainer_get_weights(const recurra_trainer* trainer,
                                                       const recurra_tensors** weights);
/* Replaces any of them. */
RECURRA_API recurra_status recurra_trainer_set_weights(recurra_trainer* trainer,
                                                       const recurra_tensor* weights, size_t count);
/* These write atomically: the model for inference, and one that `resume` goes on from. */
RECURRA_API recurra_status recurra_trainer_save(const recurra_trainer* trainer, const char* path);
RECURRA_API recurra_status recurra_trainer_checkpoint(const recurra_trainer* trainer,
                                                      const char* path);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif
