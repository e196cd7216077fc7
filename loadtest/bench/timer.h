// Times calls from several threads.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/bench/plan.h"

namespace canopy::loadtest {

// One thread's work.
class Caller {
 public:
  virtual ~Caller() = default;
  // One batch, from host memory to host memory.
  virtual absl::Status Call() = 0;
  // Has OpenSSL check a sample of the last call's results.
  virtual absl::Status Check() const = 0;
};

struct Measurement {
  double per_second = 0;  // Items, not calls.
  double latency_ms = 0;  // The median call.
  double p99_ms = 0;
  double spread = 0;  // The fastest run less the slowest, over the median.
};

// Seconds from some fixed moment.
double Now();

// The value that this fraction of `values` does not exceed. There must be some.
double Quantile(std::vector<double> values, double fraction);

// Runs each caller on a thread of its own, once to warm up and then back to back. A run's time
// ends when its last call does. Each call handles `batch` items.
absl::StatusOr<Measurement> Measure(std::span<const std::unique_ptr<Caller>> callers,
                                    uint32_t batch, Timing timing);

}  // namespace canopy::loadtest
