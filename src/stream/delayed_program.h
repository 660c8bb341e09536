#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/locks.h"
#include "passes/streaming/probe.h"
#include "passes/streaming/stages.h"
#include "plan/program.h"

namespace recurra {

/// The programs of a stream with a delay, one for each stage. Streams share them.
class DelayedProgram {
 public:
  /// What the model gives for a whole sequence of some length.
  struct Ending {
    /// For each stage. Empty if the model does not run on that length.
    std::vector<int64_t> frames;
    /// Why the stream cannot end there, if it cannot.
    std::string failure;
  };

  /// `whole` must outlive it.
  DelayedProgram(Stages stages, const Graph& whole, GraphOracle oracle, const Settings& settings);

  const Stages& stages() const { return stages_; }
  const Program& program(int stage) const { return *programs_[stage]; }
  /// Null unless the stage's node has a form without padding.
  const Program* unpadded(int stage) const { return unpadded_[stage].get(); }
  /// See Stream::delay.
  int64_t delay() const;
  /// How many frames a stage with a Reach can give, once the inputs have had `given` and it `own`.
  int64_t final_frames(int stage, int64_t given, int64_t own) const;
  /// It plans the whole model, once for each length that ends in another way.
  Ending ending(int64_t frames) const;

 private:
  Ending find_ending(int64_t frames) const;

  Stages stages_;
  const Graph* whole_;
  GraphOracle oracle_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::vector<std::unique_ptr<Program>> unpadded_;
  mutable Mutex mutex_;
  mutable std::map<int64_t, Ending> endings_;
};

}  // namespace recurra
