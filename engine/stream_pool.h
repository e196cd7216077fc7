// Lends out a backend's streams of one priority.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "engine/backend.h"

namespace canopy::engine {

// Thread-safe after Open(). Waiters are served in the order that they came.
class StreamPool {
  struct Slot {
    std::unique_ptr<Stream> stream;
    uint32_t batches = 0;
  };

 public:
  // The sole use of one stream. Making one waits until a stream is free.
  class Lease {
   public:
    explicit Lease(StreamPool& pool);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Stream& stream() const { return *slot_.stream; }
    // The next Batch::number of this stream.
    uint32_t NextNumber();

   private:
    StreamPool& pool_;
    Slot slot_;
  };

  absl::Status Open(Backend& backend, Priority priority, int streams);

  // Returns when no stream is in use, or after `limit`.
  void WaitUntilIdle(absl::Duration limit);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable idle_;
  std::vector<Slot> free_;  // The last used is on top, as its memory is the warmest.
  size_t streams_ = 0;
  uint64_t next_ticket_ = 0;
  uint64_t serving_ = 0;
};

}  // namespace canopy::engine
