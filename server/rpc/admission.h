// Bounds the memory that calls hold, before they are read.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/batch/fair_share.h"

namespace canopy::server {

// The transport refuses a longer request.
inline constexpr size_t kMaxRequestBytes = size_t{32} << 20;
// How much of a request the transport takes before it is read. Every call is allowed this much, for
// its request or for its reply, without counting it.
inline constexpr size_t kFreeBytesPerCall = size_t{64} << 10;

// Calls, memory for requests and memory for replies are each a FairShare. gRPC does not tell a
// request's size until all of it has arrived, so a read sets kMaxRequestBytes aside until it ends.
// Calls that find no room for that wait unread, and a caller's connections take turns. Those
// that have lately sent large requests must leave some of the caller's room to the others.
// Thread-safe.
class Admission {
 public:
  struct Limits {
    size_t calls;
    size_t request_bytes;
    size_t reply_bytes;
    // How long a call may wait for its peer while holding memory that has run out.
    absl::Duration patience;
  };

  // One call's place. It must Leave() if it has entered.
  class Ticket {
   public:
    // Since when the call has been waiting for its peer to send or read; InfiniteFuture if it
    // isn't.
    void set_blocked_since(absl::Time time) {
      blocked_since_.store(absl::ToUnixNanos(time), std::memory_order_relaxed);
    }

    // The connection's far end.
    const std::string& peer() const { return peer_; }

   protected:
    explicit Ticket(std::string peer) : peer_(std::move(peer)) {}
    ~Ticket() = default;

   private:
    friend class Admission;
    // The wait that BeginRead() began is over. No lock is held.
    virtual void OnTurn() = 0;
    // This runs under the admission's lock.
    virtual void Evict() = 0;

    const std::string peer_;
    std::string_view caller_;
    int64_t request_bytes_ = 0;
    int64_t reply_bytes_ = 0;
    std::atomic<int64_t> blocked_since_ = INT64_MAX;
  };

  struct Usage {
    int64_t calls;
    int64_t request_bytes;
    int64_t reply_bytes;
  };

  explicit Admission(const Limits& limits);

  // `caller` must stay valid until Leave().
  absl::Status Enter(Ticket& ticket, std::string_view caller);
  void Leave(Ticket& ticket);

  // True if the call may read now. Otherwise OnTurn() will run, unless StopWaiting() returns true.
  bool BeginRead(Ticket& ticket);
  bool StopWaiting(Ticket& ticket);
  // Replaces what the call's request is counted as.
  void SetRequestBytes(Ticket& ticket, size_t bytes);

  // As in Call.
  bool ReserveReply(Ticket& ticket, size_t bytes, bool ahead);
  void ReleaseReply(Ticket& ticket, size_t bytes);

  // Evicts the calls that have outlasted the patience. Call it every so often.
  void EvictStalled(absl::Time now);
  Usage usage() const;

 private:
  // One caller's waiting calls.
  struct Line {
    using Peers = std::map<std::string, std::deque<Ticket*>>;
    Peers by_peer;
    std::string last_peer;
  };

  bool MayRead(std::string_view caller, std::string_view peer) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The line's next connection that may read, or the end.
  Line::Peers::iterator NextPeer(std::string_view caller, Line& line) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Charge(Ticket& ticket, int64_t request_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The waiting calls that there is room for now, already charged.
  std::vector<Ticket*> TakeTurns() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration patience_;
  mutable absl::Mutex mutex_;
  FairShare calls_ ABSL_GUARDED_BY(mutex_);
  FairShare requests_ ABSL_GUARDED_BY(mutex_);
  FairShare replies_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<Ticket*> tickets_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Line> lines_ ABSL_GUARDED_BY(mutex_);  // None is empty.
  // When each connection last sent a large request, if that was within the patience.
  absl::flat_hash_map<std::string, absl::Time> heavy_peers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace canopy::server
