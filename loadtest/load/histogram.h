// Latencies in bounded memory.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/time/time.h"

namespace canopy::loadtest {

// Counts durations in buckets that are 1% wide. Not thread-safe: keep one a thread, and merge.
class Histogram {
 public:
  void Add(absl::Duration value);
  void Merge(const Histogram& other);

  uint64_t count() const { return count_; }
  // A duration that `fraction` of the values do not exceed: at most 1% over the least such one,
  // or 1 µs. Zero if there are no values.
  absl::Duration Quantile(double fraction) const;
  double Milliseconds(double fraction) const {
    return absl::ToDoubleMilliseconds(Quantile(fraction));
  }

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  absl::Duration max_;
};

}  // namespace canopy::loadtest
