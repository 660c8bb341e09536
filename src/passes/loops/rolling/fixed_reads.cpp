#include "passes/loops/rolling/fixed_reads.h"

#include <algorithm>

#include "passes/loops/forms/frame_access.h"

namespace recurra::forms {

FixedReads::FixedReads(Editor& editor, std::span<const int> nodes) {
  Counting counting(editor);
  for (const int index : nodes) {
    const Node& node = editor.node(index);
    if (node.is("Split")) {
      add_parts(editor, node);
    } else if (const std::optional<FrameRead> read = match_frame_read(counting, node);
               read && read->position.factors.empty()) {
      reads_[node.outputs[0]] = {read->data, read->axis, read->position.constant, read->keeps_axis,
                                 read->clamps};
    }
  }
}

void FixedReads::add_parts(const Editor& editor, const Node& split) {
  const std::optional<Ints> sizes = editor.list(split, "split", 1);
  const int64_t parts = std::ssize(split.outputs);
  if (!sizes || split.input(0) == kNoValue || !is_well_formed(split) ||
      (!sizes->empty() && *sizes != Ints(parts, 1))) {
    return;
  }
  const ValueId data = original_of(editor, split.inputs[0]);
  const int64_t axis = int_attribute(split, "axis", 0);
  for (int64_t part = 0; part < parts; ++part) {
    if (split.outputs[part] != kNoValue)
      reads_[split.outputs[part]] = {data, axis, part, true, sizes->empty(), parts};
  }
}

const FixedRead* FixedReads::find(ValueId value) const {
  const auto found = reads_.find(value);
  return found == reads_.end() ? nullptr : &found->second;
}

}  // namespace recurra::forms
