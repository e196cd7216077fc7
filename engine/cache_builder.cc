#include "engine/cache_builder.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

namespace canopy::engine {
namespace {

constexpr absl::Duration kBuildDuration = absl::Milliseconds(1);
// Under load, building and planning each rest for this many times as long as they worked.
constexpr int kRestFactor = 9;
constexpr std::chrono::seconds kPlanInterval{1};
// A use of a key counts half as much after this long. With less, many keys that are each seldom
// used would keep the builder trading their memory.
constexpr std::chrono::duration<double> kHalfLife = std::chrono::minutes(10);
// How long to make do with less after an allocation has failed.
constexpr std::chrono::minutes kShortageDuration{5};

}  // namespace

CacheBuilder::CacheBuilder(Runner& runner, CacheBudget budget, Observer* observer)
    : runner_(runner),
      budget_(budget),
      observer_(observer),
      index_([this] { RequestPlan(); }),
      bytes_available_(budget.bytes),
      thread_([this](const std::stop_token& stop) { Loop(stop); }) {}

uint64_t CacheBuilder::RequestPlan() {
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
  return ++requested_;
}

void CacheBuilder::Wait() {
  const uint64_t request = RequestPlan();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= request; });
}

void CacheBuilder::Loop(const std::stop_token& stop) {
  uint64_t planned = 0;  // The requests that the present plan answers.
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (goals_.empty()) {
      finished_ = planned;
      changed_.notify_all();
      changed_.wait_for(lock, stop, kPlanInterval, [&] { return requested_ != planned; });
      changed_.wait_until(lock, stop, rested_at_, [] { return false; });
    }
    const uint64_t requested = requested_;
    lock.unlock();

    const Clock::time_point now = Clock::now();
    const bool due = now >= planned_at_ + kPlanInterval && index_.Stale();
    if (now >= rested_at_ && (requested != planned || due)) {
      planned = requested;
      Plan();
    }
    if (!goals_.empty() && !Step().ok()) goals_.clear();
  }
}

void CacheBuilder::Plan() {
  const Clock::time_point now = Clock::now();
  if (now >= short_until_) bytes_available_ = budget_.bytes;
  const double decay = std::exp2(-(now - std::exchange(planned_at_, now)) / kHalfLife);
  const std::vector<CacheIndex::Goal> goals =
      index_.Plan({budget_.bytes_per_key, bytes_available_}, decay);
  goals_.assign(goals.begin(), goals.end());
  rested_at_ = now + (Clock::now() - now) * (1 + kRestFactor);
  index_.FreeRetired();
}

absl::Status CacheBuilder::Step() {
  ABSL_RETURN_IF_ERROR(runner_.health().status());
  const CacheIndex::Goal goal = goals_.front();
  const std::optional<CacheIndex::Progress> progress = index_.Find(goal);
  if (!progress) {
    goals_.pop_front();
    return absl::OkStatus();
  }
  return progress->address == 0 ? Allocate(goal, progress->key->set()) : Build(goal, *progress);
}

absl::Status CacheBuilder::Allocate(const CacheIndex::Goal& goal, const slhdsa::ParameterSet& set) {
  index_.FreeRetired();
  const size_t bytes = goal.trees * CachedTreeBytes(set);
  absl::StatusOr<std::unique_ptr<Memory>> memory = runner_.backend().Allocate(bytes);
  if (memory.ok()) {
    index_.Attach(goal, *std::move(memory));
    return absl::OkStatus();
  }
  if (!absl::IsResourceExhausted(memory.status())) return runner_.health().Fail(memory.status());
  // Ask for half as much more, and so on down until it fits.
  bytes_available_ = bytes / 2;
  for (const CacheStats& stats : index_.stats()) bytes_available_ += stats.bytes;
  short_until_ = Clock::now() + kShortageDuration;
  Plan();
  return absl::OkStatus();
}

absl::Status CacheBuilder::Build(const CacheIndex::Goal& goal,
                                 const CacheIndex::Progress& progress) {
  const Key& key = *progress.key;
  const slhdsa::ParameterSet& set = key.set();
  const absl::Duration per_tree =
      runner_.backend().EstimateCost(Operation::kCache, set).per_item * kMaxPasses;
  const uint64_t trees =
      std::clamp<uint64_t>(kBuildDuration / per_tree, 1, goal.trees - progress.built);

  const auto write = [&](const Attempt& attempt) {
    if (attempt.retry) key.Repair();
    const uint64_t tree = progress.built + attempt.first;
    for (uint32_t pass = 0; pass < kMaxPasses; ++pass) {
      TreeJob& job = attempt.staging.tree_jobs[pass].front();
      job = {.tree = tree,
             .destination = progress.address + tree * CachedTreeBytes(set),
             .stamp = attempt.stamp(0),
             .layer = set.d - 1 - goal.depth};
      job.key = key.material(pass);
    }
    return absl::OkStatus();
  };
  const auto read = [](const Attempt& attempt, uint32_t index) {
    return CheckReceipt(attempt.staging.receipts[index], attempt.stamp(index));
  };
  ABSL_RETURN_IF_ERROR(runner_.Run(
      {Operation::kCache, &set, trees, kMaxPasses, Priority::kBackground, observer_}, write, read));
  index_.Publish(goal, progress.built + trees);
  runner_.streams(Priority::kBulk).WaitUntilIdle(per_tree * trees * kRestFactor);
  return absl::OkStatus();
}

}  // namespace canopy::engine
