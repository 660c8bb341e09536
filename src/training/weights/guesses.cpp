#include "training/weights/guesses.h"

#include "base/error.h"
#include "training/name_patterns.h"

namespace recurra {
namespace {

std::string list_some_groups(const std::vector<Guesses::Names>& groups) {
  constexpr std::size_t kMost = 8;
  std::vector<std::string> shown;
  for (const Guesses::Names& group : groups) {
    if (shown.size() < kMost) shown.push_back(message("[", list_some_names(group), "]"));
  }
  return message("[", shown, "]",
                 groups.size() > kMost ? message(" and ", groups.size() - kMost, " more") : "");
}

}  // namespace

std::string Guesses::describe() const {
  std::string lines;
  const auto add = [&](const Names& names, const char* assumed, const auto&... mend) {
    if (!names.empty())
      lines += message("\n- ", assumed, ": ", list_some_names(names), ". ", mend...);
  };
  const char* const accept = "trainable=[\"*\"] accepts this.";
  add(trained, "Trained, though they may be fixed buffers",
      "Name in frozen any that must not change; ", accept);
  add(untrained, "Not trained, though they may be parameters", "Train one with trainable=[\"*\", ",
      untrained.empty() ? "" : quote(*untrained.begin()), "]; naming it in frozen accepts this.");
  if (!tied.empty()) {
    lines += message(
        "\n- Trained as one tensor each, since their values are equal: ", list_some_groups(tied),
        ". Give that list as tied to accept this, or tied=[] to train them apart.");
  }
  if (!apart.empty()) {
    lines += message("\n- Trained apart, though each group may be one shared parameter: ",
                     list_some_groups(apart),
                     ". Give that list as tied to train each as one; tied=[] accepts this.");
  }
  const char* const unfolded = "Export with optimize=False, or train the module itself; ";
  add(computed, "Trained in place of the parameters that the exporter computed them from", unfolded,
      accept);
  add(lost, "Missing, since the exporter has merged them or folded them away", unfolded, accept);
  add(quantised, "Not trained, since they are quantised", "Train the float model; ", accept);
  add(unreached, "Not trained, since the loss judges the first output, which does not need them",
      "Name the tensor to judge in output, or give a loss for each output.");
  return lines.empty() ? lines : "the file does not show all that training needs to know." + lines;
}

}  // namespace recurra
