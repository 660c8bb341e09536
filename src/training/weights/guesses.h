#pragma once

#include <set>
#include <string>
#include <vector>

namespace recurra {

/// Where a file cannot say how it is to be trained, and no option does.
struct Guesses {
  using Names = std::set<std::string>;

  /// They may be parameters, or buffers.
  Names trained, untrained;
  /// Groups of equal tensors, which may be one parameter or several.
  std::vector<Names> tied, apart;
  /// Trained in place of the parameters that the exporter computed them from.
  Names computed;
  /// Parameters that the file lacks.
  Names lost;
  Names quantised;
  /// Most of the weights, where only other outputs than the first depend on them.
  Names unreached;

  /// Which tensors, what was assumed, and which option settles it. Empty if nothing was.
  std::string describe() const;
};

}  // namespace recurra
