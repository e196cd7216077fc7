// Gathers overlapping Sign calls into batches.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/client.h"
#include "client/replicas.h"

namespace canopy::client {

// There is no timer. A call goes at once unless several requests with its options are in flight;
// then it waits, with all the others that come meanwhile, for the next of those to end.
// Threads: Sign() is thread-safe and never blocks. `done` runs with no lock held.
// Shutdown: the destructor returns when the last request has ended. `replicas` must outlive it.
class Coalescer {
 public:
  explicit Coalescer(Replicas& replicas) : replicas_(replicas) {}
  ~Coalescer();

  // Each call keeps its own deadline.
  void Sign(Payload payload, const SignOptions& options,
            Client::Callback<absl::StatusOr<Signature>> done);

 private:
  class Reply;
  struct Waiter {
    Payload payload;
    absl::Time deadline;
    std::shared_ptr<Reply> reply;
  };
  struct Group {
    int in_flight = 0;
    std::deque<Waiter> waiting;
  };
  using Groups = std::map<std::tuple<std::string, uint32_t, bool>, Group>;

  void Send(Groups::iterator group, std::vector<Waiter> waiters);
  void SendNext(Groups::iterator group);

  Replicas& replicas_;
  absl::Mutex mutex_;
  Groups groups_ ABSL_GUARDED_BY(mutex_);  // Only those with a request in flight.
};

}  // namespace canopy::client
