#include "training/data_layout.h"

#include <algorithm>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "passes/batch_axis.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "training/objective.h"
#include "training/trainer_impl.h"

namespace recurra {
namespace {

/// As Python prints a dict.
template <class Map>
std::string by_name(const Map& entries) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : entries) parts.push_back(message(quote(name), ": ", value));
  return message("{", parts, "}");
}

Shape batch_shape(Shape shape, int axis, int64_t rows, std::optional<int64_t> window) {
  shape[axis] = rows;
  if (window && shape.rank() > 1 && axis < 2) shape[1 - axis] = std::min(*window, shape[1 - axis]);
  return shape;
}

class LayoutFinder {
 public:
  LayoutFinder(const Trainer::Impl& trainer, const DataRequest& request)
      : trainer_(&trainer), request_(&request), inputs_(trainer.model.inputs().size()) {
    const std::vector<TensorInfo>& declared = trainer.model.inputs();
    for (const DataArray& feed : request.feeds) {
      const int index = places_.emplace_back(find_declared(declared, feed.name, "input"));
      BatchInput& input = inputs_[index];
      input.type = {declared[index].dtype, feed.shape};
      const auto& wanted = trainer.graph.values[trainer.graph.inputs[index]].declared_shape;
      const bool wants_one = wanted && wanted->size() == 1 && wanted->front().size == 1;
      if (wants_one && feed.shape == Shape{1}) continue;
      for (int axis = 0; axis < feed.shape.rank(); ++axis) {
        if (feed.axis.value_or(axis) == axis) input.axes.push_back(axis);
      }
    }
    if (std::ranges::all_of(inputs_, [](const BatchInput& input) { return input.axes.empty(); }))
      fail("no feed has an axis of samples. Give arrays that hold the whole data set.");
  }

  DataLayout find() const {
    const BatchAnalysis analysis(trainer_->graph, inputs_);
    std::vector<DataLayout> found;
    std::vector<std::string> faults;
    for (const BatchChoice& choice : analysis.joint_choices()) {
      try {
        found.push_back(weigh(analysis, choice));
      } catch (const Error& error) {
        faults.push_back(message("\nAlong ", by_name(named_axes(choice)), ": ", error.what()));
      }
    }
    if (found.empty()) refuse(faults);
    std::ranges::stable_sort(found, std::greater{}, &DataLayout::evidence);
    std::string rivals;
    for (std::size_t index = 1; index < std::min<std::size_t>(found.size(), 4); ++index) {
      if (found[index].evidence == found[0].evidence) rivals += " or " + by_name(found[index].axes);
    }
    if (!rivals.empty()) {
      fail("the samples could lie along ", by_name(found[0].axes), rivals,
           ". Say which with batch_axis.");
    }
    return found[0];
  }

 private:
  std::map<std::string, int> named_axes(const BatchChoice& choice) const {
    std::map<std::string, int> axes;
    for (std::size_t feed = 0; feed < places_.size(); ++feed) {
      if (const int axis = choice.axes[places_[feed]]; axis >= 0)
        axes[request_->feeds[feed].name] = axis;
    }
    return axes;
  }

  /// Plans a batch that is cut along these axes. Throws if the model does not take it.
  DataLayout weigh(const BatchAnalysis& analysis, const BatchChoice& choice) const {
    DataLayout layout;
    layout.axes = named_axes(choice);
    layout.samples = choice.rows;
    layout.fixed_batch = analysis.fixed_rows(choice);
    layout.window = request_->window;
    const int64_t fixed = layout.fixed_batch.value_or(0);
    const int64_t rows = layout.tried_batch = fixed > 0 ? fixed : analysis.telltale_rows();

    std::map<std::string, Shape> shapes;
    for (const DataArray& feed : request_->feeds) {
      const auto cut = layout.axes.find(feed.name);
      shapes[feed.name] = cut == layout.axes.end()
                              ? feed.shape
                              : batch_shape(feed.shape, cut->second, rows, layout.window);
    }
    const Graph& graph = trainer_->graph;
    const std::vector<TensorType> types = trainer_->planned_types(shapes);
    std::vector<std::string> names = judged_names(trainer_->options);
    if (trainer_->options.losses.empty()) names[0].clear();
    for (std::size_t index = 0; index < names.size(); ++index) {
      layout.judged[names[index]] = types[trainer_->model.judged()[index]].shape;
    }
    const std::vector<int64_t> cells = recurrence_rows(graph, types);
    const int64_t cell_rows = cells.empty() ? 0 : cells.front();
    if (!request_->is_directed && cell_rows % rows != 0)
      fail("that is not the cells' batch axis. To use it, give batch_axis.");
    const int declared = static_cast<int>(analysis.is_named_batch(choice)) +
                         static_cast<int>(!layout.fixed_batch.has_value());
    layout.evidence = {std::ranges::count(request_->target, choice.rows) != 0, cell_rows == rows,
                       declared, !is_stepped_along(types, choice, rows)};
    return layout;
  }

  /// A Loop shows the axis that it steps along only once it has become a Scan.
  bool is_stepped_along(std::span<const TensorType> types, const BatchChoice& choice,
                        int64_t rows) const {
    const Graph& given = trainer_->graph;
    if (std::ranges::none_of(given.nodes, [](const Node& node) { return node.is("Loop"); })) {
      return follow_index(given, types, choice.axes, rows).is_stepped_along;
    }
    const Settings settings = make_settings(trainer_->options);
    const auto infer = [&](const Graph& graph, std::span<const TensorType> inputs) {
      return infer_types(graph, inputs, settings);
    };
    std::vector<TensorType> inputs;
    for (const ValueId input : given.inputs) inputs.push_back(types[input]);
    Graph graph = given;
    simplify(graph, settings);
    convert_loops(graph, settings);
    return follow_index(graph, infer(graph, inputs), choice.axes, rows, infer).is_stepped_along;
  }

  [[noreturn]] void refuse(std::vector<std::string> faults) const {
    constexpr std::size_t kMostFaults = 3;
    faults.resize(std::min(faults.size(), kMostFaults));
    std::string causes;
    for (const std::string& fault : faults) causes += fault;
    std::map<std::string, Shape> shapes;
    for (const DataArray& feed : request_->feeds) shapes[feed.name] = feed.shape;
    if (faults.empty())
      fail("the feeds ", by_name(shapes), " hold different numbers of samples. Make them equal.");
    fail("the feeds ", by_name(shapes),
         " cannot be cut into batches that the model takes. Export it with an open batch axis, and "
         "check the shapes.",
         causes);
  }

  const Trainer::Impl* trainer_;
  const DataRequest* request_;
  /// One for each of the model's inputs.
  std::vector<BatchInput> inputs_;
  /// Each feed's place among them.
  std::vector<int> places_;
};

/// Whether `shape` begins with `start`, axes of size 1 aside.
bool begins_with(const Shape& shape, const Shape& start) {
  std::vector<int64_t> whole(shape.begin(), shape.end());
  std::vector<int64_t> part(start.begin(), start.end());
  std::erase(whole, 1);
  std::erase(part, 1);
  return std::ranges::mismatch(part, whole).in1 == part.end();
}

/// What speaks for `axis` as the one that holds the samples of a part of the target.
std::tuple<bool, bool, bool> weigh_target_axis(const DataLayout& layout, const Shape& shape,
                                               int axis, const std::string& output) {
  const Shape& judged = layout.judged.at(output);
  return {begins_with(judged, batch_shape(shape, axis, layout.tried_batch, layout.window)),
          axis < judged.rank() && judged[axis] == layout.tried_batch,
          std::ranges::any_of(layout.axes, [&](const auto& feed) { return feed.second == axis; })};
}

}  // namespace

DataLayout find_data_layout(const Trainer& trainer, const DataRequest& request) {
  const std::lock_guard lock(trainer.impl().mutex);
  return LayoutFinder(trainer.impl(), request).find();
}

int find_target_axis(const DataLayout& layout, const DataArray& part, const std::string& output) {
  const Shape& judged = layout.judged.at(output);
  int best = -1;
  std::tuple<bool, bool, bool> most;
  for (int axis = 0; axis < part.shape.rank(); ++axis) {
    if (part.shape[axis] != layout.samples || part.axis.value_or(axis) != axis) continue;
    const auto evidence = weigh_target_axis(layout, part.shape, axis, output);
    if (best < 0 || evidence > most) std::tie(best, most) = std::pair(axis, evidence);
  }
  if (best < 0) {
    fail("the ", part.name, " has shape ", part.shape, ", but the feeds hold ", layout.samples,
         " samples (along ", by_name(layout.axes),
         "). Give one for each, or say where they lie with batch_axis.");
  }
  const auto* const in_output = std::ranges::find(judged, layout.tried_batch);
  const bool fits_output = std::get<0>(most) || std::get<1>(most);
  if (part.name == "mask" && !part.axis && !fits_output && in_output != judged.end()) {
    fail("the mask has shape ", part.shape, ", but the output holds its samples along axis ",
         in_output - judged.begin(), ". Give the mask the output's axes up to that one.");
  }
  return best;
}

int find_stacking_axis(const DataLayout& layout, const Shape& sample, const std::string& output) {
  std::vector<std::tuple<bool, bool, bool>> evidence;
  for (int axis = 0; axis <= sample.rank(); ++axis) {
    std::vector<int64_t> stacked(sample.begin(), sample.end());
    stacked.insert(stacked.begin() + axis, layout.samples);
    evidence.push_back(weigh_target_axis(layout, Shape(stacked), axis, output));
  }
  return static_cast<int>(std::ranges::max_element(evidence) - evidence.begin());
}

}  // namespace recurra
