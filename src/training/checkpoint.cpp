// A checkpoint is the model with its current weights, plus metadata (the version, the options and
// the counters) and unused initializers (the optimizer's moments and sums of gradients, the carried
// state, unrounded float16 weights and the caller's attachments), all named with kCheckpointPrefix.
//
// Version 2 adds RMSprop, LAMB, groups of weights, counts for each weight, and accumulation.
// Version 3 adds several losses, the options of huber, quantile, gaussian_nll and pos_weight, and
// ties. A trainer writes the oldest version that holds it; every release reads version 1.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

#include "base/os/numbers.h"
#include "training/objective.h"
#include "training/trainer_impl.h"

namespace recurra {
namespace {

/// Raise it when a reader of the last version would misread the file, and keep reading the old.
constexpr int64_t kNewestFormat = 3;
constexpr std::string_view kAttachment = "attachment/";

template <class... Parts>
std::string key(const Parts&... parts) {
  return message(kCheckpointPrefix, parts...);
}

[[noreturn]] void fail_damaged(const std::string& name) {
  fail("the checkpoint is damaged: ", quote(name), " is missing or wrong. Resume from an earlier ",
       "one, or give the file to a new Trainer, which takes only its weights.");
}

template <class Loss, class Visitor>
void visit_loss(const std::string& name, Loss& loss, int64_t version, const Visitor& visit) {
  visit(name, loss.name);
  visit(name + "/sum", loss.sum);
  visit(name + "/probabilities", loss.probabilities);
  visit(name + "/ignore_index", loss.ignore_index);
  visit(name + "/label_smoothing", loss.label_smoothing);
  visit(name + "/class_weights", loss.class_weights);
  visit(name + "/blank", loss.blank);
  visit(name + "/zero_infinity", loss.zero_infinity);
  visit(name + "/batch_first", loss.batch_first);
  if (version < 3) return;
  visit(name + "/delta", loss.delta);
  visit(name + "/quantiles", loss.quantiles);
  visit(name + "/pos_weight", loss.pos_weight);
  visit(name + "/variance", loss.variance);
  visit(name + "/log_variance", loss.log_variance);
  visit(name + "/eps", loss.eps);
  visit(name + "/full", loss.full);
}

/// Calls visit(name, field) on each stored option. Readers and writers share this list.
template <class TrainerOptionsType, class Visitor>
void visit_options(TrainerOptionsType& options, int64_t version, const Visitor& visit) {
  visit_loss("loss", options.loss, version, visit);
  visit("optimizer", options.optimizer.kind);
  visit("optimizer/learning_rate", options.optimizer.learning_rate);
  visit("optimizer/weight_decay", options.optimizer.weight_decay);
  visit("optimizer/momentum", options.optimizer.momentum);
  visit("optimizer/dampening", options.optimizer.dampening);
  visit("optimizer/nesterov", options.optimizer.nesterov);
  visit("optimizer/beta1", options.optimizer.beta1);
  visit("optimizer/beta2", options.optimizer.beta2);
  visit("optimizer/eps", options.optimizer.eps);
  visit("optimizer/amsgrad", options.optimizer.amsgrad);
  visit("clip_norm", options.clip_norm);
  visit("output", options.output);
  visit("trainable", options.trainable);
  visit("state", options.state);
  visit("carry_cell_state", options.carry_cell_state);
  visit("recompute", options.recompute);
  visit("outline", options.outline);
  visit("seed", options.seed);
  if (version < 2) return;
  visit("optimizer/alpha", options.optimizer.alpha);
  visit("optimizer/centered", options.optimizer.centered);
  visit("optimizer/bias_correction", options.optimizer.bias_correction);
  visit("optimizer/max_weight_norm", options.optimizer.max_weight_norm);
  visit("optimizer/groups", options.optimizer.groups);
  visit("accumulate", options.accumulate);
  if (version < 3) return;
  visit("losses", options.losses);
}

template <class Loss, class Visitor>
void visit_output_loss(const std::string& name, Loss& each, const Visitor& visit) {
  visit(name + "/output", each.output);
  visit(name + "/weight", each.weight);
  visit_loss(name + "/loss", each.loss, kNewestFormat, visit);
}

template <class Group, class Visitor>
void visit_group(const std::string& name, Group& group, const Visitor& visit) {
  visit(name + "/weights", group.weights);
  for_each_hyperparameter(
      [&](const char* own, auto, auto given) { visit(message(name, "/", own), group.*given); });
}

/// Numbers are written in the shortest decimal form that reads back exactly. A list is its length,
/// and its items under "name/0" onwards.
struct FieldWriter {
  ModelEdits& edits;

  void operator()(const std::string& name, const std::string& text) const {
    edits.metadata[key(name)] = text;
  }
  template <class T>
    requires std::is_scalar_v<T>
  void operator()(const std::string& name, T number) const {
    using Stored = std::conditional_t<sizeof(T) == 1, int64_t, T>;
    char text[32];
    (*this)(name, std::string(text, std::to_chars(text, text + 32, Stored(number)).ptr));
  }
  template <class T>
  void operator()(const std::string& name, const std::optional<T>& value) const {
    if (value) (*this)(name, *value);
  }
  template <class T>
  void operator()(const std::string& name, const std::vector<T>& items) const {
    (*this)(name, std::ssize(items));
    for (std::size_t index = 0; index < items.size(); ++index) {
      (*this)(message(name, "/", index), items[index]);
    }
  }
  void operator()(const std::string& name, const std::map<std::string, std::string>& pairs) const {
    std::vector<std::string> items;
    for (const auto& [from, to] : pairs) items.insert(items.end(), {from, to});
    (*this)(name, items);
  }
  void operator()(const std::string& name, const WeightGroup& group) const {
    visit_group(name, group, *this);
  }
  void operator()(const std::string& name, const OutputLoss& each) const {
    visit_output_loss(name, each, *this);
  }
  void operator()(const std::string& name, const Ties& ties) const {
    std::vector<std::string> items;
    for (const auto& [copy, tie] : ties) {
      items.insert(items.end(), {copy, tie.original, tie.is_transposed ? "transposed" : ""});
    }
    (*this)(name, items);
  }
};

struct FieldReader {
  const std::map<std::string, std::string>& metadata;

  void operator()(const std::string& name, std::string& text) const {
    const auto found = metadata.find(key(name));
    if (found == metadata.end()) fail_damaged(name);
    text = found->second;
  }
  template <class T>
    requires std::is_scalar_v<T>
  void operator()(const std::string& name, T& number) const {
    std::string text;
    (*this)(name, text);
    std::conditional_t<sizeof(T) == 1, std::uint8_t, T> stored = 0;
    const auto [end, error] = os::from_chars(text.data(), text.data() + text.size(), stored);
    if (error != std::errc{} || end != text.data() + text.size()) fail_damaged(name);
    number = static_cast<T>(stored);
  }
  template <class T>
  void operator()(const std::string& name, std::optional<T>& value) const {
    if (metadata.contains(key(name))) (*this)(name, value.emplace());
  }
  template <class T>
  void operator()(const std::string& name, std::vector<T>& items) const {
    items.clear();
    for (int64_t index = 0, size = count(name); index < size; ++index) {
      (*this)(message(name, "/", index), items.emplace_back());
    }
  }
  void operator()(const std::string& name, std::map<std::string, std::string>& pairs) const {
    std::vector<std::string> items;
    (*this)(name, items);
    for (std::size_t at = 0; at + 1 < items.size(); at += 2) pairs[items[at]] = items[at + 1];
  }
  void operator()(const std::string& name, WeightGroup& group) const {
    visit_group(name, group, *this);
  }
  void operator()(const std::string& name, OutputLoss& each) const {
    visit_output_loss(name, each, *this);
  }
  void operator()(const std::string& name, Ties& ties) const {
    std::vector<std::string> items;
    (*this)(name, items);
    for (std::size_t at = 0; at + 2 < items.size(); at += 3) {
      ties[items[at]] = {items[at + 1], !items[at + 2].empty()};
    }
  }

  int64_t count(const std::string& name) const {
    int64_t number = 0;
    (*this)(name, number);
    if (number < 0 || number > int64_t{1} << 60) fail_damaged(name);
    return number;
  }
};

int64_t read_version(const FieldReader& read) {
  if (!read.metadata.contains(key("version"))) {
    fail("the file is a plain model, not a checkpoint. Give it to a new Trainer, or resume from a ",
         "file that checkpoint wrote.");
  }
  const int64_t version = read.count("version");
  if (version < 1 || version > kNewestFormat) {
    fail("the checkpoint has format version ", version, ", and this Recurra reads versions 1 to ",
         kNewestFormat,
         ". Upgrade it, or give the file to a new Trainer, which takes its weights.");
  }
  return version;
}

int64_t count_moments(const Optimizer::State& state) {
  return std::ranges::count_if(state.moments, &Tensor::defined);
}

int64_t oldest_version_for(const Trainer::Impl& trainer) {
  if (!trainer.options.losses.empty() || has_term_options(trainer.options.loss) ||
      trainer.model.must_store_ties()) {
    return 3;
  }
  const OptimizerOptions& options = trainer.options.optimizer;
  bool fits_first = options.kind <= OptimizerKind::kAdamW && options.groups.empty() &&
                    trainer.options.accumulate == 1;
  // Groups that have since been dropped may have left the weights' counts unequal.
  for (int weight = 1; weight < trainer.optimizer.size(); ++weight) {
    const Optimizer::State& first = trainer.optimizer.state(0);
    const Optimizer::State& own = trainer.optimizer.state(weight);
    fits_first &= own.steps == first.steps && count_moments(own) == count_moments(first);
  }
  return fits_first ? 1 : 2;
}

/// In version 1 all weights share their counts.
std::string count_name(const char* count, int weight, int64_t version) {
  return version < 2 ? count : message(count, "/", weight);
}

std::string moment_name(int weight, int moment) { return message("moment/", weight, "/", moment); }

/// A stored tensor, which must be of the same type and shape as `like`.
Tensor stored_like(const Feeds& tensors, const std::string& name, const Tensor& like) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.dtype() != like.dtype() ||
      found->second.shape() != like.shape()) {
    fail_damaged(name);
  }
  return found->second;
}

void fill_from_stored(const Feeds& tensors, const std::string& name, const Tensor& buffer) {
  const Tensor stored = stored_like(tensors, name, buffer);
  if (stored.bytes() != 0) std::memcpy(buffer.raw(), stored.raw(), stored.bytes());
}

void read_optimizer(const FieldReader& read, const Feeds& tensors, int64_t version,
                    Trainer::Impl& trainer) {
  Optimizer& optimizer = trainer.optimizer;
  for (int weight = 0; weight < optimizer.size(); ++weight) {
    const std::string name = count_name("moments", weight, version);
    const int64_t count = read.count(name);
    if (count > std::ssize(optimizer.state(weight).moments)) fail_damaged(name);
    std::vector<Tensor> moments;
    for (int moment = 0; moment < count; ++moment) {
      moments.push_back(
          stored_like(tensors, moment_name(weight, moment), optimizer.weight(weight)));
    }
    optimizer.set_state(weight, read.count(count_name("updates", weight, version)), moments);
  }
  if (version < 2) return;
  Optimizer::Pending pending = {.runs = read.count("pending/steps")};
  read("pending/terms", pending.terms);
  if (!std::isfinite(pending.terms) || pending.terms < 0) fail_damaged("pending/terms");
  if (pending.runs == 0) return;
  optimizer.resume(pending);
  for (int weight = 0; weight < optimizer.size(); ++weight) {
    fill_from_stored(tensors, message("pending/sum/", weight), optimizer.writable_sum(weight));
  }
}

}  // namespace

void write_checkpoint(const Trainer::Impl& trainer, const std::filesystem::path& path,
                      const Feeds& attachments) {
  ModelEdits edits = trainer.model.edits(false);
  const FieldWriter write = {edits};
  const auto store = [&](const std::string& name, const Tensor& tensor) {
    if (tensor.defined()) edits.extra_tensors[key(name)] = tensor;
  };
  TrainerOptions options = trainer.options;
  options.trainable = trainer.model.weight_names();
  const int64_t version = oldest_version_for(trainer);
  write("version", version);
  visit_options(options, version, write);
  if (version >= 3) write("ties", trainer.model.ties());
  write("steps", trainer.steps);
  write("skipped_steps", trainer.skipped_steps);

  const Optimizer::Pending& pending = trainer.optimizer.pending();
  if (version >= 2) {
    write("pending/steps", pending.runs);
    write("pending/terms", pending.terms);
  }
  for (int weight = 0; weight < trainer.optimizer.size(); ++weight) {
    const Optimizer::State& state = trainer.optimizer.state(weight);
    for (int moment = 0; moment < count_moments(state); ++moment) {
      store(moment_name(weight, moment), state.moments[moment]);
    }
    write(count_name("updates", weight, version), state.steps);
    write(count_name("moments", weight, version), count_moments(state));
    if (pending.runs != 0) {
      store(message("pending/sum/", weight), trainer.optimizer.pending_sum(weight));
    }
  }
  for (std::size_t index = 0; index < trainer.model.buffers().size(); ++index) {
    if (trainer.model.is_rounded(index))
      store(message("exact/", index), trainer.model.buffers()[index]);
  }
  for (std::size_t index = 0; index < trainer.state.links().size(); ++index) {
    store(message("carried/", index), trainer.state.links()[index].value);
  }
  for (const auto& [name, tensor] : attachments) store(message(kAttachment, name), tensor);
  write_model(trainer.model.source(), edits, path);
}

std::unique_ptr<Trainer::Impl> read_checkpoint(Model model, const Options& engine_options,
                                               const ProcessGroup& group, Feeds& attachments) {
  const std::map<std::string, std::string> metadata = std::move(model.metadata);
  const FieldReader read = {metadata};
  const int64_t version = read_version(read);
  TrainerOptions options = {engine_options};
  options.group = group;
  visit_options(options, version, read);
  if (!options.trainable) fail_damaged("trainable");
  if (options.optimizer.kind > (version < 2 ? OptimizerKind::kAdamW : OptimizerKind::kLamb))
    fail_damaged("optimizer");

  Feeds tensors;
  for (const Value& value : model.graph.values) {
    if (!value.constant.defined() || !value.name.starts_with(kCheckpointPrefix)) continue;
    const std::string name = value.name.substr(kCheckpointPrefix.size());
    tensors[name] = value.constant;
    if (name.starts_with(kAttachment)) {
      attachments[name.substr(kAttachment.size())] = value.constant.clone();
    }
  }

  StoredWeights stored;
  if (version >= 3) read("ties", stored.ties.emplace());
  auto trainer = std::make_unique<Trainer::Impl>(std::move(model), options, &stored);
  trainer->steps = read.count("steps");
  trainer->skipped_steps = read.count("skipped_steps");
  read_optimizer(read, tensors, version, *trainer);
  for (std::size_t index = 0; index < trainer->model.buffers().size(); ++index) {
    if (!trainer->model.is_rounded(index)) continue;
    fill_from_stored(tensors, message("exact/", index), trainer->model.buffers()[index]);
  }
  for (std::size_t index = 0; index < trainer->state.links().size(); ++index) {
    const auto found = tensors.find(message("carried/", index));
    if (found != tensors.end()) trainer->state.links()[index].value = found->second.clone();
  }
  return trainer;
}

}  // namespace recurra
