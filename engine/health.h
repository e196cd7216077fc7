// Whether an engine is in service.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "engine/observer.h"

namespace canopy::engine {

// Thread-safe. Once out of service, always out.
class Health {
 public:
  // A batch with a fault adds kFaultCost to a debt, and each clean batch pays off 1. So one upset
  // that spoils every batch in flight is borne, and a fault in more than 1 batch of 9 is not.
  static constexpr int kFaultCost = 8;
  static constexpr int kDebtLimit = 16 * kFaultCost;

  explicit Health(Observer* observer) : observer_(observer) {}

  // OK, or UNAVAILABLE with the first cause.
  absl::Status status() const;
  // Takes the engine out of service, and returns status().
  absl::Status Fail(const absl::Status& cause);

  void CountBatch(bool faulty);
  uint64_t batches() const { return batches_; }

 private:
  Observer* observer_;
  std::atomic<uint64_t> batches_ = 0;
  mutable std::mutex mutex_;
  absl::Status status_;
  int debt_ = 0;
};

}  // namespace canopy::engine
