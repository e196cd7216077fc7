#include "loadtest/load/histogram.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace canopy::loadtest {
namespace {

// Bucket i ends at kGrowth^i microseconds.
constexpr double kGrowth = 1.01;

}  // namespace

void Histogram::Add(absl::Duration value) {
  const double microseconds = std::max(absl::ToDoubleMicroseconds(value), 1.0);
  const auto bucket = static_cast<size_t>(std::ceil(std::log(microseconds) / std::log(kGrowth)));
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  max_ = std::max(max_, value);
}

void Histogram::Merge(const Histogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  max_ = std::max(max_, other.max_);
}

absl::Duration Histogram::Quantile(double fraction) const {
  const double rank = std::max(fraction * static_cast<double>(count_), 1.0);
  uint64_t seen = 0;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    seen += buckets_[i];
    if (static_cast<double>(seen) >= rank) {
      return std::min(absl::Microseconds(std::pow(kGrowth, i)), max_);
    }
  }
  return max_;
}

}  // namespace canopy::loadtest
