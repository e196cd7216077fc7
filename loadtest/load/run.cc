#include "loadtest/load/run.h"

#include <algorithm>
#include <cstddef>

namespace canopy::loadtest {

void Counts::Merge(const Counts& other) {
  items += other.items;
  failed_items += other.failed_items;
  latency.Merge(other.latency);
}

RunResult::RunResult(const Pace& pace)
    : pace(pace), timeline(std::clamp<int64_t>(pace.duration / absl::Milliseconds(250), 1, 100)) {}

void RunResult::Merge(const RunResult& other) {
  for (size_t i = 0; i < timeline.size(); ++i) timeline[i].Merge(other.timeline[i]);
  for (const auto& [code, failure] : other.failures) {
    const auto [known, inserted] = failures.try_emplace(code, failure);
    if (!inserted) known->second.items += failure.items;
  }
  checked += other.checked;
  wrong += other.wrong;
}

Counts RunResult::Total() const {
  Counts total;
  for (const Counts& counts : timeline) total.Merge(counts);
  return total;
}

double RunResult::PerSecond() const {
  return static_cast<double>(Total().items) / absl::ToDoubleSeconds(pace.duration);
}

}  // namespace canopy::loadtest
