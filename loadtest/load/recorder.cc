#include "loadtest/load/recorder.h"

#include <algorithm>
#include <string>

namespace canopy::loadtest {

Recorder::Recorder(const Pace& pace, Clock::time_point start, size_t samples)
    : result_(pace),
      start_(start),
      end_(start + absl::ToChronoNanoseconds(pace.duration)),
      sample_limit_(samples) {}

Counts& Recorder::IntervalAt(Clock::time_point now) {
  const size_t index = absl::FromChrono(now - start_) / result_.interval();
  return result_.timeline[std::min(index, result_.timeline.size() - 1)];
}

void Recorder::Succeeded(Clock::time_point now) {
  ++items_so_far_;
  if (now >= start_ && now < end_) ++IntervalAt(now).items;
}

void Recorder::Failed(uint64_t items, const absl::Status& status, Clock::time_point now) {
  failed_so_far_ += items;
  if (now < start_) return;
  IntervalAt(now).failed_items += items;
  Failure& failure = result_.failures[status.code()];
  if (failure.items == 0) failure.message = std::string(status.message());
  failure.items += items;
}

void Recorder::CallSucceeded(Clock::time_point scheduled, Clock::time_point now) {
  if (now >= start_) IntervalAt(now).latency.Add(absl::FromChrono(now - scheduled));
}

void Recorder::Verdict(bool right) {
  ++result_.checked;
  if (!right) ++result_.wrong;
}

// Reservoir sampling.
Sample* Recorder::OfferSample() {
  ++offered_;
  if (samples_.size() < sample_limit_) return &samples_.emplace_back();
  const uint64_t place = random_() % offered_;
  return place < samples_.size() ? &samples_[place] : nullptr;
}

}  // namespace canopy::loadtest
