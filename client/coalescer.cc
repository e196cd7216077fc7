#include "client/coalescer.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/time/clock.h"
#include "client/batch.h"

namespace canopy::client {
namespace {

constexpr int kRequestsInFlight = 8;

}  // namespace

// Answers a call once: with its result or at its deadline, whichever comes first.
class Coalescer::Reply {
 public:
  explicit Reply(Client::Callback<absl::StatusOr<Signature>> done) : done_(std::move(done)) {}

  static void Expire(const std::shared_ptr<Reply>& reply, Replicas& replicas, absl::Time deadline) {
    reply->cancel_timer_ = replicas.RunAfter(deadline - absl::Now(), [reply] {
      reply->Answer(absl::DeadlineExceededError("the deadline passed"));
    });
  }

  bool answered() const { return answered_; }

  void OnResult(absl::StatusOr<Signature> result) {
    if (cancel_timer_) cancel_timer_();
    Answer(std::move(result));
  }

 private:
  void Answer(absl::StatusOr<Signature> result) {
    if (!answered_.exchange(true)) std::exchange(done_, nullptr)(std::move(result));
  }

  Client::Callback<absl::StatusOr<Signature>> done_;
  absl::AnyInvocable<void()> cancel_timer_;
  std::atomic<bool> answered_ = false;
};

Coalescer::~Coalescer() {
  const absl::MutexLock lock(mutex_,
                             absl::Condition(+[](Groups* all) { return all->empty(); }, &groups_));
}

void Coalescer::Sign(Payload payload, const SignOptions& options,
                     Client::Callback<absl::StatusOr<Signature>> done) {
  Waiter waiter = {std::move(payload), options.deadline, std::make_shared<Reply>(std::move(done))};
  absl::ReleasableMutexLock lock(mutex_);
  const auto group =
      groups_.try_emplace({options.key, options.version, options.deterministic}).first;
  if (group->second.in_flight == kRequestsInFlight) {
    if (waiter.deadline != absl::InfiniteFuture()) {
      Reply::Expire(waiter.reply, replicas_, waiter.deadline);
    }
    group->second.waiting.push_back(std::move(waiter));
    return;
  }
  ++group->second.in_flight;
  lock.Release();
  std::vector<Waiter> alone;
  alone.push_back(std::move(waiter));
  Send(group, std::move(alone));
}

void Coalescer::Send(Groups::iterator group, std::vector<Waiter> waiters) {
  const auto& [key, version, deterministic] = group->first;
  SignOptions options = {key, version, deterministic, absl::InfinitePast()};
  std::vector<Payload> payloads;
  payloads.reserve(waiters.size());
  for (Waiter& waiter : waiters) {
    payloads.push_back(std::move(waiter.payload));
    options.deadline = std::max(options.deadline, waiter.deadline);
  }
  StartBatch(replicas_, std::move(payloads), options,
             {.result =
                  [waiters = std::move(waiters)](size_t index, absl::StatusOr<Signature> result) {
                    waiters[index].reply->OnResult(std::move(result));
                  },
              .done = [this, group] { SendNext(group); }});
}

void Coalescer::SendNext(Groups::iterator group) {
  std::vector<Waiter> waiters;
  absl::ReleasableMutexLock lock(mutex_);
  std::deque<Waiter>& waiting = group->second.waiting;
  for (; !waiting.empty() && waiters.size() < kRequestItems; waiting.pop_front()) {
    if (!waiting.front().reply->answered()) waiters.push_back(std::move(waiting.front()));
  }
  if (waiters.empty()) {
    if (--group->second.in_flight == 0) groups_.erase(group);
    return;
  }
  lock.Release();
  Send(group, std::move(waiters));
}

}  // namespace canopy::client
