#pragma once

// A batch whose rows the model cannot take in one run, such as sequences of different lengths,
// comes in pieces. They run one after another, and count as the one batch that they make.

#include <span>
#include <vector>

#include "recurra/trainer.h"

namespace recurra {

struct Piece {
  const Feeds* feeds;
  const Target* target;
};

/// Trainer::step; or without `trains`, Trainer::evaluate with the state moving on. No pieces are a
/// process's empty shard. `outputs`, unless null, receives what the loss judged in each piece.
StepResult run_pieces(Trainer& trainer, std::span<const Piece> pieces, bool trains,
                      std::vector<Tensor>* outputs);

/// Adds up what the pieces of a batch found, as a group does with its shards.
class PieceSum {
 public:
  struct Place {
    bool is_first;
    bool is_last;
  };

  /// `loss` and `gradients` are sums over the piece's terms if `sums`, and else means, which
  /// `statistics` always are. After the last piece, all three are those of the whole batch.
  void add(Place place, bool sums, LossValue& loss, std::span<const Tensor> gradients,
           std::span<const Tensor> statistics);

 private:
  LossValue total_;
  std::vector<Tensor> gradients_, statistics_;
};

}  // namespace recurra
