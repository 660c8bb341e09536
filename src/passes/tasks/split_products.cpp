#include "passes/tasks/split_products.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace recurra {
namespace {

// A product with less depth, or fewer columns, costs more to start than it takes from another.
constexpr int64_t kThinnestPart = 8;

bool is_plain_product(const Task& task) {
  return task.as<Task::Product>() != nullptr && !task.accumulates && task.writes[0].rank() == 2;
}

/// Some adjacent columns of a matrix.
struct Band {
  int64_t begin = 0;
  int64_t end = 0;
  /// It is needed trip by trip.
  bool is_urgent = false;
  /// Where its elements are.
  Operand place = {};

  int64_t width() const { return end - begin; }
};

/// The columns that a view touches in a dense matrix with this many, if it does not wrap around.
std::optional<Band> band_of(const Operand& view, int64_t columns) {
  Band band{view.offset % columns, view.offset % columns + 1};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 || view.strides[axis] % columns == 0) continue;
    (view.strides[axis] < 0 ? band.begin : band.end) += (view.shape[axis] - 1) * view.strides[axis];
  }
  const bool fits = view.elements() > 0 && band.begin >= 0 && band.end <= columns;
  return fits ? std::optional(band) : std::nullopt;
}

/// The tensors that were put side by side to make `a`; none if it was made otherwise.
std::vector<Band> find_pieces(const TaskList& trip, const Uses& uses, const Operand& a) {
  if (!trip.is_whole(a)) return {};
  std::vector<Band> pieces;
  int64_t depth = 0;
  for (const int writer : uses.writers[a.buffer]) {
    const Task& task = trip.tasks[writer];
    const auto* copy = task.as<Task::Copy>();
    std::optional<Band> piece = band_of(task.writes[0], a.shape[1]);
    if (copy == nullptr || copy->sharing != Task::Copy::Sharing::kAlways || !piece) return {};
    const Operand target = a.sliced(1, piece->begin, piece->width());
    if (task.writes[0].elements() != target.elements()) return {};
    const auto written = task.writes[0].try_reshape(target.shape);
    const auto source = task.reads[0].try_reshape(target.shape);
    if (!written || !source || !same_view(squeezed(*written), squeezed(target))) return {};
    piece->place = *source;
    depth += pieces.emplace_back(*piece).width();
  }
  return depth == a.shape[1] ? pieces : std::vector<Band>{};
}

/// The bands of `c` that are read, apart from each other and in order; none if that is not known.
std::vector<Band> find_read_bands(const TaskList& trip, const Uses& uses, const Marks& urgent,
                                  const Operand& c) {
  std::vector<Band> read;
  for (const int reader : uses.readers[c.buffer]) {
    const Task& task = trip.tasks[reader];
    for (const Operand& view : task.reads) {
      if (view.buffer != c.buffer) continue;
      std::optional<Band> band = band_of(view, c.shape[1]);
      // Any other step has the strides written into it.
      if (!band || task.as<Task::Opaque>() != nullptr) return {};
      band->is_urgent = urgent[reader];
      read.push_back(*band);
    }
  }
  std::ranges::sort(read, {}, &Band::begin);
  std::vector<Band> bands;
  for (const Band& band : read) {
    if (bands.empty() ||
        (band.begin >= bands.back().end && band.is_urgent != bands.back().is_urgent)) {
      bands.push_back(band);
    }
    bands.back().end = std::max(bands.back().end, band.end);
    bands.back().is_urgent = bands.back().is_urgent || band.is_urgent;
  }
  return bands;
}

/// A view into a matrix of `columns`, as one into the band of it that has a place of its own.
Operand within_band(Operand view, int64_t columns, const Band& band) {
  view.buffer = band.place.buffer;
  view.offset = view.offset / columns * band.width() + view.offset % columns - band.begin;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] % columns == 0)
      view.strides[axis] = view.strides[axis] / columns * band.width();
  }
  return view;
}

}  // namespace

void split_depths(TaskList& trip, const Marks& stateful, const Marks& varies) {
  const Uses uses(trip.tasks, trip.bytes.size());
  std::vector<Task> tasks;
  for (const Task& task : trip.tasks) {
    std::vector<Band> pieces;
    if (is_plain_product(task) && !varies[task.reads[1].buffer]) {
      pieces = find_pieces(trip, uses, task.reads[0]);
    }
    const auto is_early = [&](const Band& piece) { return !stateful[piece.place.buffer]; };
    const auto late = std::ranges::stable_partition(pieces, is_early).begin();
    const auto is_worth_it = [](const Band& piece) { return piece.width() >= kThinnestPart; };
    if (late == pieces.end() || std::none_of(pieces.begin(), late, is_worth_it)) {
      tasks.push_back(task);
      continue;
    }
    const Operand& c = task.writes[0];
    Operand sum = task.reads[2];
    for (const Band& piece : pieces) {
      Task& part = tasks.emplace_back(task);
      part.reads = {piece.place, task.reads[1].sliced(0, piece.begin, piece.width()), sum};
      sum = part.writes[0] = &piece == &pieces.back() ? c : trip.add_buffer(c.dtype, c.shape);
    }
  }
  trip.tasks = std::move(tasks);
}

void split_columns(TaskList& trip, const Marks& stateful, const Marks& passed, const Marks& kept) {
  const Uses uses(trip.tasks, trip.bytes.size());
  Marks sources = passed;
  const Marks urgent = mark_sources(trip.tasks, sources);
  std::vector<Task> tasks;
  for (const Task& task : trip.tasks) {
    const Operand& c = task.writes[0];
    std::vector<Band> bands;
    if (is_plain_product(task) && stateful[c.buffer] && !kept[c.buffer] && trip.is_whole(c) &&
        uses.writers[c.buffer].size() == 1) {
      bands = find_read_bands(trip, uses, urgent, c);
    }
    int64_t urgent_columns = 0;
    for (const Band& band : bands) {
      if (band.is_urgent || bands.size() == 1) urgent_columns += band.width();
    }
    if (bands.empty() || c.shape[1] - urgent_columns < kThinnestPart) {
      tasks.push_back(task);
      continue;
    }
    for (Band& band : bands) {
      band.place = trip.add_buffer(c.dtype, {c.shape[0], band.width()});
      Task& part = tasks.emplace_back(task);
      part.writes = {band.place};
      for (Operand& x : std::span(part.reads).last(2)) {
        if (x) x = x.sliced(1, band.begin, band.width());
      }
    }
    for (const int reader : uses.readers[c.buffer]) {
      for (Operand& view : trip.tasks[reader].reads) {
        if (view.buffer != c.buffer) continue;
        const auto holds = [&](const Band& band) { return view.offset % c.shape[1] < band.end; };
        view = within_band(view, c.shape[1], *std::ranges::find_if(bands, holds));
      }
    }
  }
  trip.tasks = std::move(tasks);
}

}  // namespace recurra
