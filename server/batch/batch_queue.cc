#include "server/batch/batch_queue.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"

namespace canopy::server {
namespace {

bool IsAbandoned(const JobOwner& owner, absl::Time now) {
  return owner.deadline <= now || (owner.cancelled != nullptr && owner.cancelled->load());
}

}  // namespace

BatchQueue::BatchQueue(absl::Duration max_work) : shares_(absl::ToInt64Nanoseconds(max_work)) {}

absl::Status BatchQueue::Admit(const Job& job, absl::Time now) const {
  if (job.admitted) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(shares_.Check(job.owner.caller, "the queue"));
  if (job.owner.deadline > now && 2 * ExpectedWait(job) > job.owner.deadline - now) {
    return absl::UnavailableError("the queue is too long for this call's deadline; try again");
  }
  return absl::OkStatus();
}

absl::Duration BatchQueue::ExpectedWait(const Job& job) const {
  const auto account = accounts_.find(job.owner.caller);
  if (account == accounts_.end()) return absl::ZeroDuration();
  const Flow& flow = account->second.flows[job.set->index()][job.bulk];
  return std::min(work(), flow.work * std::ssize(active_));
}

void BatchQueue::Push(std::unique_ptr<Job> job, absl::Time now) {
  job->queued = now;
  job->work = item_costs_[job->set->index()] * static_cast<int64_t>(job->size());
  Flow& flow = Enlist(*job);
  flow.jobs.push_back(std::move(job));
}

void BatchQueue::Return(Jobs jobs) {
  for (std::unique_ptr<Job>& job : std::views::reverse(jobs)) {
    Flow& flow = Enlist(*job);
    flow.jobs.push_front(std::move(job));
  }
}

bool BatchQueue::HasWork(bool urgent) const {
  const absl::Duration least = LeastServed();
  return std::ranges::any_of(active_, [&](Flow* flow) { return IsUrgent(*flow, least) == urgent; });
}

BatchQueue::Batch BatchQueue::Take(bool urgent, const PerSet<uint32_t>& limits, absl::Time now) {
  Batch batch;
  if (active_.empty()) return batch;
  const absl::Duration least = LeastServed();
  clock_ = std::max(clock_, least);
  std::vector<Flow*> flows = active_;
  std::erase_if(flows, [&](Flow* flow) { return IsUrgent(*flow, least) != urgent; });

  size_t items = 0;
  while (!flows.empty()) {
    const auto next = std::ranges::min_element(flows, {}, &Flow::served);
    Flow& flow = **next;
    const Job& job = *flow.jobs.front();
    if (IsAbandoned(job.owner, now)) {
      batch.dropped.push_back(Pop(flow));
    } else if (items == 0 || (job.set == batch.jobs.front()->set &&
                              items + job.size() <= limits[job.set->index()])) {
      items += job.size();
      flow.served += job.work * flow.account->active_flows;
      batch.jobs.push_back(Pop(flow));
    } else {
      flows.erase(next);
      continue;
    }
    if (flow.jobs.empty()) flows.erase(next);
  }
  return batch;
}

Jobs BatchQueue::TakeAll() {
  Jobs jobs;
  while (!active_.empty()) jobs.push_back(Pop(*active_.back()));
  return jobs;
}

BatchQueue::Flow& BatchQueue::Enlist(const Job& job) {
  Account& account = accounts_[job.owner.caller];
  Flow& flow = account.flows[job.set->index()][job.bulk];
  if (flow.jobs.empty()) {
    flow.account = &account;
    flow.served = std::max(flow.served, clock_);
    ++account.active_flows;
    active_.push_back(&flow);
  }
  flow.work += job.work;
  shares_.Add(job.owner.caller, absl::ToInt64Nanoseconds(job.work));
  return flow;
}

std::unique_ptr<Job> BatchQueue::Pop(Flow& flow) {
  std::unique_ptr<Job> job = std::move(flow.jobs.front());
  flow.jobs.pop_front();
  flow.work -= job->work;
  shares_.Add(job->owner.caller, -absl::ToInt64Nanoseconds(job->work));
  if (flow.jobs.empty()) {
    --flow.account->active_flows;
    std::erase(active_, &flow);
  }
  return job;
}

absl::Duration BatchQueue::LeastServed() const {
  absl::Duration least = absl::InfiniteDuration();
  for (const Flow* flow : active_) least = std::min(least, flow->served);
  return least;
}

bool BatchQueue::IsUrgent(const Flow& flow, absl::Duration least_served) {
  const Job& first = *flow.jobs.front();
  const bool little = flow.work <= kMaxUrgentWork || (flow.jobs.size() == 1 && first.size() == 1);
  return !first.bulk && little && flow.served <= least_served + kMaxUrgentLead;
}

}  // namespace canopy::server
