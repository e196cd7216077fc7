// Takes work of any size through a backend: splits it into batches, runs them, and runs again any
// batch with a fault.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "engine/backend.h"
#include "engine/health.h"
#include "engine/observer.h"
#include "engine/release.h"
#include "engine/stream_pool.h"

namespace canopy::engine {

struct Work {
  Operation operation;
  const slhdsa::ParameterSet* set;
  size_t items;
  uint32_t passes;
  Priority priority;
  Observer* observer;  // Hears of its batches. May be null.
};

// One try at one batch.
struct Attempt {
  const Staging& staging;
  Batch batch;
  size_t first;  // The batch's item 0 is this item of the work.
  bool retry;

  uint64_t stamp(uint32_t index) const { return Stamp(batch.number, index); }
};

// Thread-safe after Open(). The backend and observer are borrowed.
class Runner {
 public:
  static constexpr int kMaxAttempts = 3;

  // Fills the batch's job records. An error takes the engine out of service.
  using Write = absl::FunctionRef<absl::Status(const Attempt&)>;
  // Checks and takes the result of the batch's item `index`. It may be asked for an item again.
  using Read = absl::FunctionRef<Fault(const Attempt&, uint32_t index)>;

  Runner(Backend& backend, Observer* observer, absl::Duration batch_timeout)
      : backend_(backend), observer_(observer), batch_timeout_(batch_timeout), health_(observer) {}
  absl::Status Open();

  // OK once every item has been read with no fault. Otherwise the engine is out of service.
  absl::Status Run(const Work& work, Write write, Read read);
  // For a fault that shows only across batches.
  void CountFault(Fault fault);

  Backend& backend() const { return backend_; }
  Health& health() { return health_; }
  StreamPool& streams(Priority priority) { return pools_[static_cast<size_t>(priority)]; }

 private:
  absl::Status RunBatch(const Work& work, size_t first, uint32_t count, Write write, Read read);
  static absl::Status Submit(Stream& stream, const Attempt& attempt, Observer* observer);
  void Report(Fault fault) const;

  Backend& backend_;
  Observer* observer_;
  absl::Duration batch_timeout_;
  Health health_;
  std::array<StreamPool, 3> pools_;
};

}  // namespace canopy::engine
