// Gathers overlapping Sign or Verify calls into batches.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/client.h"
#include "client/replicas.h"

namespace canopy::client {

// There is no timer. A call goes at once unless several requests with its options are in flight;
// then it waits, with all the others that come meanwhile, for the next of those to end.
// Threads: Submit() is thread-safe and never blocks. `done` runs with no lock held.
// Shutdown: the destructor returns when the last request has ended. `replicas` must outlive it.
template <typename Item, typename CallOptions, typename Result>
class Coalescer {
 public:
  explicit Coalescer(Replicas& replicas) : replicas_(replicas) {}
  ~Coalescer();

  // Each call keeps its own deadline.
  void Submit(Item item, const CallOptions& options, Client::Callback<absl::StatusOr<Result>> done);

 private:
  class Reply;
  struct Waiter {
    Item item;
    absl::Time deadline;
    std::shared_ptr<Reply> reply;
  };
  struct Group {
    int in_flight = 0;
    std::deque<Waiter> waiting;
  };
  struct ByAllButDeadline {
    bool operator()(const CallOptions& a, const CallOptions& b) const;
  };
  using Groups = std::map<CallOptions, Group, ByAllButDeadline>;

  void Send(Groups::iterator group, std::vector<Waiter> waiters);
  void SendNext(Groups::iterator group);

  Replicas& replicas_;
  absl::Mutex mutex_;
  Groups groups_ ABSL_GUARDED_BY(mutex_);  // Only those with a request in flight.
};

using SignCoalescer = Coalescer<Payload, SignOptions, Signature>;
using VerifyCoalescer = Coalescer<SignedPayload, VerifyOptions, Verdict>;

}  // namespace canopy::client
