// Decides which work is accepted and which runs next. It has no thread, lock or clock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/batch/fair_share.h"
#include "server/batch/job.h"

namespace canopy::server {

template <typename T>
using PerSet = std::array<T, slhdsa::kParameterSets.size()>;

// A flow is one caller's jobs on one parameter set, its bulk jobs apart from the others. Flows are
// served by start-time fair queueing: each caller gets an equal share of the engines' time, which
// its flows divide equally.
//
// A flow is urgent while it is not bulk, holds little work and has not had more than its share.
// Urgent flows are taken apart from the rest, to run on streams that overtake them.
class BatchQueue {
 public:
  static constexpr absl::Duration kMaxUrgentWork = absl::Milliseconds(1);
  static constexpr absl::Duration kMaxUrgentLead = absl::Milliseconds(10);

  struct Batch {
    Jobs jobs;     // Of one parameter set.
    Jobs dropped;  // Expired or cancelled.
  };

  explicit BatchQueue(absl::Duration max_work);

  // The time that one more item costs all the engines together. It applies to later jobs.
  void set_item_costs(const PerSet<absl::Duration>& costs) { item_costs_ = costs; }

  // Refuses a new call's job as FairShare does, or with UNAVAILABLE if it would spend over half of
  // its remaining time waiting: under overload, work that is accepted must also be on time.
  absl::Status Admit(const Job& job, absl::Time now) const;
  void Push(std::unique_ptr<Job> job, absl::Time now);
  // Puts a taken batch back, at the front.
  void Return(Jobs jobs);

  bool HasWork(bool urgent) const;
  // The next flow's first job, then as many more of its set as fit within that set's limit.
  Batch Take(bool urgent, const PerSet<uint32_t>& limits, absl::Time now);
  Jobs TakeAll();

  absl::Duration work() const { return absl::Nanoseconds(shares_.total()); }
  // How long the job would wait for its turn.
  absl::Duration ExpectedWait(const Job& job) const;
  // Whether a call that has work in the queue may add more ahead of need.
  bool HasSpareRoom() const { return shares_.total() < shares_.limit() / 8; }

 private:
  struct Account;
  struct Flow {
    Account* account = nullptr;
    std::deque<std::unique_ptr<Job>> jobs;
    absl::Duration work;
    absl::Duration served;  // Its virtual time.
  };
  struct Account {
    PerSet<std::array<Flow, 2>> flows;  // By set, then by Job::bulk.
    int active_flows = 0;
  };

  // Counts the job in its flow, which it returns.
  Flow& Enlist(const Job& job);
  std::unique_ptr<Job> Pop(Flow& flow);
  absl::Duration LeastServed() const;
  static bool IsUrgent(const Flow& flow, absl::Duration least_served);

  PerSet<absl::Duration> item_costs_{};
  FairShare shares_;  // In nanoseconds of work.
  absl::node_hash_map<std::string, Account> accounts_;
  std::vector<Flow*> active_;  // The flows that have jobs.
  absl::Duration clock_;       // Virtual time. A flow that has been idle starts no earlier.
};

}  // namespace canopy::server
