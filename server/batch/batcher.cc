#include "server/batch/batcher.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace canopy::server {
namespace {

using engine::Priority;

// Replies go to the executor in groups of about this many items: few enough to use every core, and
// enough to make the hand-over cheap.
constexpr size_t kItemsPerReplyTask = 8;

absl::Status NoEngineError() { return absl::UnavailableError("no engine is in service"); }

}  // namespace

Batcher::Batcher(const std::vector<Runner*>& runners, Options options)
    : options_(std::move(options)),
      queue_(options_.max_queue_work),
      healthy_lanes_(runners.size()) {
  absl::MutexLock lock(mutex_);
  job_limits_.fill(std::numeric_limits<uint32_t>::max());
  for (Runner* runner : runners) {
    Lane& lane = lanes_.emplace_back(runner);
    for (const slhdsa::ParameterSet& set : slhdsa::kParameterSets) {
      const size_t index = set.index();
      lane.costs[index] = runner->EstimateCost(set);
      lane.limits[index] = runner->BatchLimit(set);
      job_limits_[index] = std::min(job_limits_[index], lane.limits[index]);
    }
    for (const Priority priority : {Priority::kUrgent, Priority::kBulk}) {
      for (int i = 0; i < runner->concurrency(priority); ++i) {
        Worker& worker = workers_.emplace_back();
        worker.lane = &lane;
        worker.urgent = priority == Priority::kUrgent;
        worker.idle = true;
        worker.thread = std::thread(&Batcher::Work, this, std::ref(worker));
      }
    }
  }
  UpdateCosts();
}

Batcher::~Batcher() {
  {
    absl::MutexLock lock(mutex_);
    const auto drained = [this] {
      mutex_.AssertReaderHeld();
      return !queue_.HasWork(true) && !queue_.HasWork(false) &&
             std::ranges::all_of(workers_, &Worker::idle);
    };
    mutex_.Await(absl::Condition(&drained));
    stopping_ = true;
    for (Worker& worker : workers_) worker.wake.Signal();
  }
  for (Worker& worker : workers_) worker.thread.join();
}

absl::Status Batcher::Submit(std::unique_ptr<Job> job) {
  const absl::Time now = absl::Now();
  absl::MutexLock lock(mutex_);
  if (healthy_lanes_ == 0) return NoEngineError();
  ABSL_RETURN_IF_ERROR(queue_.Admit(*job, now));
  queue_.Push(std::move(job), now);
  WakeOne();
  return absl::OkStatus();
}

absl::Duration Batcher::EstimateDelay(const Job& job) const {
  absl::MutexLock lock(mutex_);
  absl::Duration soonest = absl::InfiniteDuration();
  for (const Lane& lane : lanes_) {
    if (!lane.healthy) continue;
    const engine::Cost& cost = lane.costs[job.set->index()];
    soonest = std::min(soonest, lane.running + cost.latency + cost.per_item * job.size());
  }
  return queue_.ExpectedWait(job) + soonest;
}

bool Batcher::IsIdle() const {
  absl::MutexLock lock(mutex_);
  const auto idle = [](const Lane& lane) { return lane.running == absl::ZeroDuration(); };
  return queue_.work() == absl::ZeroDuration() && std::ranges::all_of(lanes_, idle);
}

bool Batcher::HasSpareRoom() const {
  absl::MutexLock lock(mutex_);
  return queue_.HasSpareRoom();
}

absl::Duration Batcher::queued_work() const {
  absl::MutexLock lock(mutex_);
  return queue_.work();
}

void Batcher::Work(Worker& worker) {
  while (true) {
    BatchQueue::Batch batch;
    {
      absl::MutexLock lock(mutex_);
      batch = Next(worker);
      if (stopping_) return;
    }
    RunBatch(worker, std::move(batch));
  }
}

BatchQueue::Batch Batcher::Next(Worker& worker) {
  Lane& lane = *worker.lane;
  while (true) {
    while (worker.idle && !stopping_) worker.wake.Wait(&mutex_);
    if (stopping_) return {};
    if (waking_ == &worker) waking_ = nullptr;

    BatchQueue::Batch batch;
    if (lane.healthy) {
      const bool urgent = worker.urgent || (!queue_.HasWork(false) && UrgentWorkersAreTiedUp());
      batch = queue_.Take(urgent, lane.limits, absl::Now());
    }
    worker.batch_time = absl::ZeroDuration();
    if (!batch.jobs.empty()) {
      const engine::Cost& cost = lane.costs[batch.jobs.front()->set->index()];
      worker.batch_time = cost.latency + cost.per_item * CountItems(batch.jobs);
    }
    lane.running += worker.batch_time;
    lane.taken += worker.batch_time;
    const bool found = !batch.jobs.empty() || !batch.dropped.empty();
    worker.idle = !found;
    WakeOne();
    if (found) return batch;
  }
}

void Batcher::RunBatch(Worker& worker, BatchQueue::Batch batch) {
  if (options_.on_taken) options_.on_taken(batch, absl::Now());
  Complete(std::move(batch.dropped),
           absl::DeadlineExceededError("the call expired or was cancelled in the queue"));
  if (batch.jobs.empty()) return;

  Lane& lane = *worker.lane;
  absl::Status status =
      lane.runner->Run(batch.jobs, worker.urgent ? Priority::kUrgent : Priority::kBulk);
  {
    absl::MutexLock lock(mutex_);
    lane.running -= worker.batch_time;
    if (absl::IsUnavailable(status)) {
      batch.jobs = Retire(lane, std::move(batch.jobs));
      status = NoEngineError();
    }
  }
  Complete(std::move(batch.jobs), status);
}

Jobs Batcher::Retire(Lane& lane, Jobs unfinished) {
  if (std::exchange(lane.healthy, false)) --healthy_lanes_;
  queue_.Return(std::move(unfinished));
  if (healthy_lanes_ == 0) return queue_.TakeAll();
  UpdateCosts();
  return {};
}

void Batcher::Complete(Jobs jobs, const absl::Status& status) {
  // Changing threads would cost a lone call more than its reply does.
  if (jobs.size() == 1 && jobs.front()->size() == 1) return jobs.front()->done(status);

  Jobs group;
  size_t items = 0;
  for (std::unique_ptr<Job>& job : jobs) {
    items += job->size();
    group.push_back(std::move(job));
    if (items < kItemsPerReplyTask && &job != &jobs.back()) continue;
    options_.executor([group = std::exchange(group, {}), status] {
      for (const auto& finished : group) finished->done(status);
    });
    items = 0;
  }
}

bool Batcher::UrgentWorkersAreTiedUp() const {
  return std::ranges::all_of(workers_, [](const Worker& worker) {
    return !worker.urgent || !worker.lane->healthy ||
           worker.batch_time > BatchQueue::kMaxUrgentWork;
  });
}

void Batcher::WakeOne() {
  if (waking_ != nullptr) return;
  const bool urgent_work = queue_.HasWork(true);
  Worker* worker = urgent_work ? LeastLoadedIdle(true) : nullptr;
  if (worker == nullptr && (queue_.HasWork(false) || (urgent_work && UrgentWorkersAreTiedUp()))) {
    worker = LeastLoadedIdle(false);
  }
  if (worker == nullptr) return;
  waking_ = worker;
  worker->idle = false;
  worker->wake.Signal();
}

Batcher::Worker* Batcher::LeastLoadedIdle(bool urgent) {
  const auto load = [](const Worker& w) { return std::tie(w.lane->running, w.lane->taken); };
  Worker* best = nullptr;
  for (Worker& worker : workers_) {
    if (!worker.idle || worker.urgent != urgent || !worker.lane->healthy) continue;
    if (best == nullptr || load(worker) < load(*best)) best = &worker;
  }
  return best;
}

void Batcher::UpdateCosts() {
  PerSet<absl::Duration> costs;
  for (size_t set = 0; set < costs.size(); ++set) {
    double per_second = 0;
    for (const Lane& lane : lanes_) {
      if (lane.healthy) per_second += 1 / absl::ToDoubleSeconds(lane.costs[set].per_item);
    }
    costs[set] = absl::Seconds(1 / per_second);
  }
  queue_.set_item_costs(costs);
}

}  // namespace canopy::server
