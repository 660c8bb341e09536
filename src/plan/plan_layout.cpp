// PlanBuilder::finish: from drafts to steps with addresses.

#include <algorithm>

#include "plan/arena.h"
#include "plan/copy_step.h"
#include "plan/plan_builder.h"

namespace recurra {

using Kind = Buffer::Kind;

std::unique_ptr<Plan> PlanBuilder::finish(Operands results) {
  drop_dead_steps(results);
  std::vector<Extent> extents = measure_extents(results);
  merge_copies(extents);
  place_buffers(extents);
  emit_steps();
  return std::move(plan_);
}

void PlanBuilder::drop_dead_steps(Operands results) {
  std::vector<char> needed(buffers_.size());
  for (const Operand& result : results) {
    if (result) needed[result.buffer] = 1;
  }
  for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
    draft->live =
        std::any_of(uses_.begin() + draft->writes, uses_.begin() + draft->end,
                    [&](const Use& use) { return use.buffer >= 0 && needed[use.buffer] != 0; });
    for (std::uint32_t index = draft->reads; draft->live && index < draft->end; ++index) {
      if (uses_[index].buffer >= 0) needed[uses_[index].buffer] = 1;
    }
  }
}

std::vector<PlanBuilder::Extent> PlanBuilder::measure_extents(Operands results) const {
  std::vector<Extent> extents(buffers_.size());
  const auto touch = [&](int32_t buffer, int step, int band) {
    if (buffer < 0) return;
    Extent& extent = extents[buffer];
    extent.band = extent.first_step < 0 || extent.band == band ? band : kWhole;
    if (extent.first_step < 0) extent.first_step = step;
    extent.last_step = step;
  };
  const auto count = static_cast<int>(drafts_.size());
  for (int step = 0; step < count; ++step) {
    const Draft& draft = drafts_[step];
    for (std::uint32_t index = draft.reads; draft.live && index < draft.end; ++index) {
      touch(uses_[index].buffer, step, draft.band);
    }
  }
  for (const Operand& result : results) touch(result.buffer, count, kWhole);
  return extents;
}

// Where a copy moves a whole arena buffer into a dense range, the buffer is put there from the
// start, and the copy goes. Its host then lives as long as either did.
void PlanBuilder::merge_copies(std::vector<Extent>& extents) {
  for (int step = 0; step < std::ssize(drafts_); ++step) {
    Draft& draft = drafts_[step];
    if (!draft.live || draft.copy < 0) continue;
    const auto& [from, to, sharing] = copies_[draft.copy];
    Extent& guest = extents[from.buffer];
    Extent& host = extents[to.buffer];
    const Buffer& source = buffers_[from.buffer];
    // Another band may still be reading what this one is the last to name.
    const bool is_last_use = guest.last_step == step && guest.band == draft.band;
    const bool allowed =
        sharing == Sharing::kAlways || (sharing == Sharing::kIfLastUse && is_last_use);
    if (!allowed || source.kind != Kind::kArena || guest.host >= 0 || host.host >= 0 ||
        from.buffer == to.buffer || source.bytes != from.elements() * size_of(from.dtype) ||
        !from.is_dense() || !to.is_dense()) {
      continue;
    }
    guest.host = to.buffer;
    guest.offset_in_host_bytes = to.offset * size_of(to.dtype);
    host.first_step = std::min(host.first_step, guest.first_step);
    host.last_step = std::max(host.last_step, guest.last_step);
    if (host.band != guest.band) host.band = kWhole;
    draft.live = false;
  }
}

// Bands run side by side, so what one does not have to itself lives for whole phases of them.
void PlanBuilder::cover_phases(Extent& extent) const {
  const auto phase_of = [&](int step) {
    return std::ranges::equal_range(drafts_, drafts_[step].phase, {}, &Draft::phase);
  };
  const auto is_in_band = [&](int step) {
    return step < std::ssize(drafts_) && drafts_[step].band != kWhole;
  };
  if (is_in_band(extent.first_step))
    extent.first_step = static_cast<int>(phase_of(extent.first_step).begin() - drafts_.begin());
  if (is_in_band(extent.last_step))
    extent.last_step = static_cast<int>(phase_of(extent.last_step).end() - drafts_.begin()) - 1;
}

void PlanBuilder::place_buffers(std::vector<Extent>& extents) {
  const auto needs_room = [&](std::size_t buffer) {
    return buffers_[buffer].kind == Kind::kArena && extents[buffer].first_step >= 0 &&
           extents[buffer].host < 0;
  };
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(buffers_.size());
  // Each band's own buffers have a part of the arena to themselves, after the others.
  for (int band = kWhole; band < bands_; ++band) {
    const auto belongs = [&](std::size_t buffer) {
      return extents[buffer].band == band && needs_room(buffer);
    };
    lifetimes.clear();
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      if (!belongs(buffer)) continue;
      Extent& extent = extents[buffer];
      if (band == kWhole) cover_phases(extent);
      lifetimes.push_back({buffers_[buffer].bytes, extent.first_step, extent.last_step});
    }
    const int64_t base = plan_->arena_bytes;
    plan_->arena_bytes += assign_offsets(lifetimes, static_cast<int>(drafts_.size()));
    auto lifetime = lifetimes.begin();
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      if (!belongs(buffer)) continue;
      buffers_[buffer].location = {plan_->arena_region,
                                   static_cast<std::uintptr_t>(base + lifetime++->offset_bytes)};
    }
  }
  for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
    if (buffers_[buffer].storage >= 0 && extents[buffer].first_step >= 0) {
      plan_->storage.push_back(storage_[buffers_[buffer].storage]);
      if (buffers_[buffer].kind == Kind::kConstant) plan_->constant_bytes += buffers_[buffer].bytes;
    }
  }
  // A host is merged into its own host by a later copy, so going backwards meets it first.
  for (auto copy = copies_.rbegin(); copy != copies_.rend(); ++copy) {
    const Extent& guest = extents[copy->from.buffer];
    if (guest.host != copy->to.buffer) continue;
    Location& location = buffers_[copy->from.buffer].location = buffers_[guest.host].location;
    location.offset_bytes += guest.offset_in_host_bytes;
  }
}

void PlanBuilder::emit_steps() {
  constexpr int64_t kLongStepBytes = 256 << 10;
  constexpr std::size_t kMostStepsUnchecked = 1024;
  const auto live = std::ranges::count(drafts_, true, &Draft::live);
  plan_->steps.reserve(live);
  plan_->labels.reserve(live);
  plan_->locations.reserve(uses_.size());
  int phase = -1;
  for (Draft& draft : drafts_) {
    if (!draft.live) continue;
    if (bands_ != 0) {
      const auto done = static_cast<std::uint32_t>(plan_->steps.size());
      if (std::exchange(phase, draft.phase) != draft.phase)
        plan_->phases.emplace_back(draft.band == kWhole ? 1 : bands_, done);
      std::vector<std::uint32_t>& ends = plan_->phases.back();
      std::fill(ends.begin() + std::max(draft.band, 0), ends.end(), done + 1);
    }
    const auto first = static_cast<std::uint32_t>(plan_->locations.size());
    bool is_long = plan_->steps.size() % kMostStepsUnchecked == kMostStepsUnchecked - 1;
    for (std::uint32_t index = draft.reads; index < draft.end; ++index) {
      const Use& use = uses_[index];
      Location& location = plan_->locations.emplace_back();
      if (use.buffer < 0) continue;
      location = buffers_[use.buffer].location;
      location.offset_bytes += use.offset_bytes;
      is_long = is_long || buffers_[use.buffer].bytes >= kLongStepBytes;
    }
    if (draft.copy >= 0)
      draft.function =
          copy_step(copies_[draft.copy].from, copies_[draft.copy].to, settings_.threads);
    plan_->steps.push_back(
        {std::move(draft.function), first, first + draft.writes - draft.reads, is_long});
    plan_->labels.push_back({draft.origin, draft.copy >= 0, draft.output_shape});
  }
}

Buffer PlanBuilder::export_buffer(int32_t buffer, std::vector<Tensor>& storage) const {
  Buffer exported = buffers_[buffer];
  if (exported.kind == Kind::kArena) exported.kind = Kind::kFixed;
  if (exported.storage >= 0) {
    storage.push_back(storage_[exported.storage]);
    exported.storage = static_cast<int32_t>(storage.size() - 1);
  }
  return exported;
}

}  // namespace recurra
