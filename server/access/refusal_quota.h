// Limits the audit lines of calls without valid credentials. Otherwise anyone who can connect could
// fill the disk, and that stops signing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace canopy::server {

// It earns a line every second, and saves up to kBurst of them. Thread-safe.
class RefusalQuota {
 public:
  static constexpr int kBurst = 1000;

  // Empty if this refusal gets no line. Otherwise, how many have got none since the last that did.
  std::optional<uint64_t> Take(absl::Time now) {
    const absl::MutexLock lock(mutex_);
    spent_until_ = std::clamp(spent_until_, now - kBurst * kInterval, now);
    if (spent_until_ + kInterval > now) {
      ++skipped_;
      return std::nullopt;
    }
    spent_until_ += kInterval;
    return std::exchange(skipped_, 0);
  }

 private:
  static constexpr absl::Duration kInterval = absl::Seconds(1);

  absl::Mutex mutex_;
  absl::Time spent_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  uint64_t skipped_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace canopy::server
