#include "engine/stream_pool.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace canopy::engine {

StreamPool::Lease::Lease(StreamPool& pool) : pool_(pool) {
  std::unique_lock lock(pool.mutex_);
  const uint64_t ticket = pool.next_ticket_++;
  pool.changed_.wait(lock, [&] { return pool.serving_ == ticket && !pool.free_.empty(); });
  slot_ = std::move(pool.free_.back());
  pool.free_.pop_back();
  ++pool.serving_;
  if (!pool.free_.empty()) pool.changed_.notify_all();
}

StreamPool::Lease::~Lease() {
  const std::scoped_lock lock(pool_.mutex_);
  pool_.free_.push_back(std::move(slot_));
  pool_.changed_.notify_all();
  if (pool_.free_.size() == pool_.streams_) pool_.idle_.notify_all();
}

uint32_t StreamPool::Lease::NextNumber() {
  if (++slot_.batches == 0) slot_.batches = 1;
  return slot_.batches;
}

absl::Status StreamPool::Open(Backend& backend, Priority priority, int streams) {
  for (int i = 0; i < streams; ++i) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, backend.OpenStream(priority));
    free_.push_back({std::move(stream)});
  }
  streams_ = free_.size();
  return absl::OkStatus();
}

void StreamPool::WaitUntilIdle(absl::Duration limit) {
  std::unique_lock lock(mutex_);
  idle_.wait_for(lock, absl::ToChronoMicroseconds(limit), [&] { return free_.size() == streams_; });
}

}  // namespace canopy::engine
