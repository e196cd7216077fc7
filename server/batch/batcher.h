// Gathers jobs of one operation into batches, and runs them on one or more engines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "engine/backend.h"
#include "server/batch/batch_queue.h"
#include "server/batch/job.h"

namespace canopy::server {

// One operation of one engine, as engine::Engine describes it. Thread-safe.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual int concurrency(engine::Priority priority) const = 0;
  virtual engine::Cost EstimateCost(const slhdsa::ParameterSet& set) const = 0;
  virtual uint32_t BatchLimit(const slhdsa::ParameterSet& set) const = 0;
  // Blocks. UNAVAILABLE means that the engine is out of service for good.
  virtual absl::Status Run(const Jobs& jobs, engine::Priority priority) = 0;
};

// Runs a task soon, on another thread.
using Executor = std::function<void(absl::AnyInvocable<void()>)>;

// There is no timer. Each stream of each engine has a worker that takes whatever is queued, so a
// lone job starts at once, on the least loaded engine, and batches grow while the engines are busy.
//
// Ownership: borrows the runners, which must outlive it.
// Threads: every method is thread-safe, and none waits for an engine.
// Results: if Submit() returns OK, the job's `done` runs exactly once, on a worker or the executor
//   with no lock held; otherwise never. The jobs of an engine that fails move to another, or get
//   UNAVAILABLE if there is none.
// Shutdown: the destructor returns once every accepted job has run or is with the executor.
class Batcher {
 public:
  using OnTaken = std::function<void(const BatchQueue::Batch& batch, absl::Time now)>;

  struct Options {
    absl::Duration max_queue_work;
    Executor executor;  // Sends a batch's replies, so that its worker can start the next.
    OnTaken on_taken;   // Told of each batch as a worker takes it. May be null.
  };

  Batcher(const std::vector<Runner*>& runners, Options options);
  ~Batcher();

  // Refuses as BatchQueue::Admit does, or with UNAVAILABLE if no engine is left.
  absl::Status Submit(std::unique_ptr<Job> job);

  // The most items that a job should have.
  uint32_t JobLimit(const slhdsa::ParameterSet& set) const { return job_limits_[set.index()]; }
  // About when the job would be done. Infinite if no engine is left.
  absl::Duration EstimateDelay(const Job& job) const;
  bool IsIdle() const;
  bool HasSpareRoom() const;
  absl::Duration queued_work() const;

 private:
  struct Lane {
    Runner* runner;
    PerSet<engine::Cost> costs;
    PerSet<uint32_t> limits;
    bool healthy = true;
    absl::Duration running;  // Work in progress.
    absl::Duration taken;    // All work so far, which breaks ties.
  };
  struct Worker {
    Lane* lane = nullptr;
    bool urgent = false;
    bool idle = false;
    absl::Duration batch_time;  // Estimated, of the batch that it runs.
    absl::CondVar wake;
    std::thread thread;
  };

  void Work(Worker& worker);
  // Waits for a batch. It is empty when the worker should end.
  BatchQueue::Batch Next(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBatch(Worker& worker, BatchQueue::Batch batch);
  // Takes the lane out of service, and returns the jobs that no engine is left to run.
  Jobs Retire(Lane& lane, Jobs unfinished) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Complete(Jobs jobs, const absl::Status& status);

  // Whether urgent work must go to a bulk worker, or wait long. Short waits make fuller batches.
  bool UrgentWorkersAreTiedUp() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Worker* LeastLoadedIdle(bool urgent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateCosts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  PerSet<uint32_t> job_limits_;

  mutable absl::Mutex mutex_;
  BatchQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::deque<Lane> lanes_;      // Their changing fields are guarded too.
  std::deque<Worker> workers_;  // Likewise.
  size_t healthy_lanes_ ABSL_GUARDED_BY(mutex_);
  // The worker that has been woken and has yet to look at the queue. It will wake the next.
  const Worker* waking_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace canopy::server
