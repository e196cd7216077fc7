// One run of a workload: how it is paced, and what was measured.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "loadtest/load/histogram.h"

namespace canopy::loadtest {

struct Pace {
  // Items a second, sent at random moments whatever the server does: an open loop. Without it, a
  // call is sent when another ends: a closed loop.
  std::optional<double> rate;
  // Calls in flight. An open loop holds back what would exceed it, and counts the wait as latency.
  uint32_t concurrency = 1;
  absl::Duration warmup = absl::Seconds(1);  // Load that is sent first, and not measured.
  absl::Duration duration = absl::Seconds(10);
  absl::Duration timeout = absl::Seconds(30);  // Of each call.
};

// An item is one signature, made or verified.
struct Counts {
  uint64_t items = 0;  // Answered without error.
  uint64_t failed_items = 0;
  Histogram latency;  // Of calls that succeeded, from their scheduled start to their last byte.

  void Merge(const Counts& other);
};

struct Failure {
  uint64_t items = 0;
  std::string message;  // The first one seen.
};

struct RunResult {
  Pace pace;
  // The measured time, in equal intervals. Calls still open at its end are waited for: the last
  // interval gets their latency and their failures, but not their items.
  std::vector<Counts> timeline;
  std::map<absl::StatusCode, Failure> failures;
  uint64_t checked = 0;  // Signatures or verdicts that were checked.
  uint64_t wrong = 0;    // Those of them that were wrong.

  explicit RunResult(const Pace& pace);
  // `other` has the same pace.
  void Merge(const RunResult& other);

  absl::Duration interval() const { return pace.duration / timeline.size(); }
  Counts Total() const;
  double PerSecond() const;
};

}  // namespace canopy::loadtest
