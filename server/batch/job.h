// A piece of one call's work, on its way to an engine.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "engine/engine.h"
#include "slhdsa/parameter_set.h"

namespace canopy::server {

// The call that a job is for. What it points to stays valid until the job's `done` runs.
struct JobOwner {
  std::string_view caller;
  absl::Time deadline = absl::InfiniteFuture();
  const std::atomic<bool>* cancelled = nullptr;  // May be null.
};

// A call with more items than this wants throughput, and one with no more wants a quick answer.
inline constexpr size_t kMaxUrgentItems = 16;

// A job is never split between batches.
struct Job {
  JobOwner owner;
  const slhdsa::ParameterSet* set = nullptr;
  bool bulk = false;      // Its call has more than kMaxUrgentItems.
  bool admitted = false;  // Its call has been let in already, so a full queue does not refuse it.

  // One of these is empty.
  absl::InlinedVector<engine::SignTask, 1> sign;
  std::span<engine::VerifyTask> verify;
  absl::AnyInvocable<void(absl::Status)> done;

  // The queue sets these.
  absl::Time queued;
  absl::Duration work;

  size_t size() const { return sign.size() + verify.size(); }
};

using Jobs = std::vector<std::unique_ptr<Job>>;

inline size_t CountItems(const Jobs& jobs) {
  size_t items = 0;
  for (const auto& job : jobs) items += job->size();
  return items;
}

}  // namespace canopy::server
