#include <gtest/gtest.h>

#include <string>

#include "ops/table.h"

namespace recurra {
namespace {

/// What a row leaves unsaid or contradicts, or nothing. Op::follow_axis is pure, so that an op
/// which does not say where its axes go fails to compile.
std::string fault_in(const OpDef& row) {
  using enum InputRole;
  if (row.kind == OpKind::kUnstated) return "no kind";
  if (row.roles.listed() == 0 && row.max_inputs > 0) return "no roles";
  if (row.roles.listed() > static_cast<std::size_t>(row.max_inputs))
    return "more roles than inputs";
  if (row.kind == OpKind::kProduct && !row.roles.has(kFactor)) return "a product without a factor";
  if (row.kind == OpKind::kRecurrence && !row.roles.has(kFirstState)) return "no state";
  const bool moves =
      row.kind == OpKind::kReshape || row.kind == OpKind::kView || row.kind == OpKind::kMove;
  if (moves && !is_source(row.roles[0])) return "it moves no input";
  for (std::size_t input = 0; input < row.roles.listed(); ++input) {
    const InputRole role = row.roles[input];
    const bool is_discrete = role == kSetting || role == kIndices || role == kAlignedIndices ||
                             role == kRowLengths || role == kNewShape || role == kRepeats;
    if (is_discrete && contains(row.gradients, input)) return "a gradient for a discrete input";
  }
  return "";
}

TEST(OpTable, EveryRowDescribesItsOp) {
  for (const OpDef& row : op_table()) EXPECT_EQ(fault_in(row), "") << row.type;
}

TEST(OpTable, ARowThatDoesNotSayIsFound) {
  EXPECT_EQ(fault_in({.type = "New"}), "no kind");
  EXPECT_EQ(fault_in({.type = "New", .kind = OpKind::kOther}), "no roles");
  EXPECT_EQ(fault_in({.type = "New", .kind = OpKind::kProduct, .roles = {InputRole::kData}}),
            "a product without a factor");
}

}  // namespace
}  // namespace recurra
