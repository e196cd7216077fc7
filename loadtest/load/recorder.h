// Books what comes back to one of the driver's threads.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "loadtest/load/run.h"
#include "loadtest/load/workload.h"

namespace canopy::loadtest {

using Clock = std::chrono::steady_clock;

// One thread records. Others may call only items_so_far() and failed_so_far() until it is done.
class Recorder {
 public:
  // Measures from `start`, the end of the warm-up, and keeps up to `samples` signatures.
  Recorder(const Pace& pace, Clock::time_point start, size_t samples);

  void Succeeded(Clock::time_point now);  // One item.
  void Failed(uint64_t items, const absl::Status& status, Clock::time_point now);
  void CallSucceeded(Clock::time_point scheduled, Clock::time_point now);
  void Verdict(bool right);
  // Call it for each signature. Gives a place to fill if that one is to be kept, such that all of
  // the run's signatures are as likely to be. The place is valid until the next call.
  Sample* OfferSample();

  // These include the warm-up.
  uint64_t items_so_far() const { return items_so_far_; }
  uint64_t failed_so_far() const { return failed_so_far_; }

  const RunResult& result() const { return result_; }
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  Counts& IntervalAt(Clock::time_point now);

  RunResult result_;
  Clock::time_point start_;
  Clock::time_point end_;
  size_t sample_limit_;
  uint64_t offered_ = 0;
  std::vector<Sample> samples_;
  std::mt19937_64 random_{std::random_device()()};
  std::atomic<uint64_t> items_so_far_ = 0;
  std::atomic<uint64_t> failed_so_far_ = 0;
};

}  // namespace canopy::loadtest
