#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "plan/program.h"
#include "recurra/error.h"

namespace recurra {

/// One tensor for each of a call's slices, anywhere in memory.
struct Slices {
  /// Of each.
  TensorType type;
  Shape strides;
  std::vector<void*> addresses;
  /// For an input that is the same for all: it is dense, and has one address.
  bool is_shared = false;
};

/// What the program throws for one slice.
class SliceError : public Error {
 public:
  SliceError(const Error& error, int64_t slice) : Error(error), slice_(slice) {}
  int64_t slice() const { return slice_; }

 private:
  int64_t slice_;
};

/// Runs a program for many independent slices, each as an Executor would. It takes them in groups
/// that fit the cache, shared among the threads, with one plan for a whole group. Where a slice's
/// own data decides a shape or a branch, they run one by one.
///
/// For one thread at a time. The program must outlive it.
class SliceExecutor {
 public:
  /// Gives the outputs, whose types are set, their strides and addresses. If they `may_overwrite`
  /// their own slice's inputs, the call can no longer fail or be cancelled.
  using Place = FunctionRef<void(bool may_overwrite)>;

  explicit SliceExecutor(const Program& program);
  ~SliceExecutor();
  SliceExecutor(const SliceExecutor&) = delete;
  SliceExecutor& operator=(const SliceExecutor&) = delete;

  /// `count` is at least 1, and the same inputs are shared in every call.
  void run(int64_t count, std::span<const Slices> inputs, std::span<Slices> outputs, Place place);

 private:
  struct Recipe;
  struct Worker;

  Recipe& recipe_for(std::span<const Slices> inputs);
  Worker& worker(int index);
  /// False if a group has no plan, and nothing was done.
  bool run_groups(Recipe& recipe, int64_t count, std::span<const Slices> inputs,
                  std::span<Slices> outputs, Place place);
  void run_singly(int64_t count, std::span<const Slices> inputs, std::span<Slices> outputs,
                  Place place);

  const Program* program_;
  std::vector<std::unique_ptr<Worker>> workers_;
  /// The most recently used first.
  std::list<Recipe> recipes_;
  std::uint64_t key_ = 0;
};

}  // namespace recurra
