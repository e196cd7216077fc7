// Builds the tree cache in the background, behind live traffic.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "engine/cache_index.h"
#include "engine/cache_plan.h"
#include "engine/runner.h"

namespace canopy::engine {

// Owns the index and one thread, which plans, allocates, builds and frees. It builds in batches of
// about a millisecond, always in two passes, and takes a tenth of the backend while bulk work runs.
// The runner and the observer, which may be null, are borrowed.
class CacheBuilder {
 public:
  CacheBuilder(Runner& runner, CacheBudget budget, Observer* observer);

  CacheIndex& index() { return index_; }
  // Returns once a plan made after the call has been carried out, or the engine is out of service.
  void Wait();

 private:
  using Clock = std::chrono::steady_clock;

  void Loop(const std::stop_token& stop);
  uint64_t RequestPlan();
  void Plan();
  // Takes the first goal one step on, or drops it.
  absl::Status Step();
  absl::Status Allocate(const CacheIndex::Goal& goal, const slhdsa::ParameterSet& set);
  absl::Status Build(const CacheIndex::Goal& goal, const CacheIndex::Progress& progress);

  Runner& runner_;
  const CacheBudget budget_;
  Observer* observer_;
  CacheIndex index_;

  // The thread's own.
  std::deque<CacheIndex::Goal> goals_;
  size_t bytes_available_;  // Less than the budget while memory is short.
  Clock::time_point short_until_;
  Clock::time_point planned_at_ = Clock::now();
  Clock::time_point rested_at_;  // No new plan before this.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  uint64_t requested_ = 0;  // Requests for a new plan, and how many of them have been carried out.
  uint64_t finished_ = 0;
  std::jthread thread_;
};

}  // namespace canopy::engine
