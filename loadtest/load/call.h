// One RPC of a workload, from its request to the booking of its answer.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/time/time.h"
#include "client/channel.h"
#include "loadtest/load/recorder.h"
#include "loadtest/load/workload.h"

namespace grpc {
class CompletionQueue;
}  // namespace grpc

namespace canopy::loadtest {

// A call in flight. It is the tag of its own events on the completion queue.
class Call {
 public:
  virtual ~Call() = default;
  // Handles one event. True if the call is over; it may then be destroyed.
  virtual bool Advance(bool ok, Recorder& recorder) = 0;
};

// Starts calls on one connection to each server, in turn. Thread-safe.
class Caller {
 public:
  // Borrows `workload`.
  Caller(const Workload& workload, client::Channels channels);
  ~Caller();

  // Whoever takes the call's last event from `queue` deletes it. This Caller must outlive it.
  void Start(Clock::time_point scheduled, absl::Duration timeout, grpc::CompletionQueue& queue);

 private:
  struct Stubs;

  const Workload& workload_;
  client::Channels channels_;
  std::unique_ptr<Stubs> stubs_;
  std::atomic<uint64_t> calls_ = 0;
  uint64_t first_message_;  // Random, so that no two Callers send the same messages.
};

}  // namespace canopy::loadtest
