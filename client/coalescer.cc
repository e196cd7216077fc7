#include "client/coalescer.h"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "client/batch.h"

namespace canopy::client {
namespace {

constexpr int kRequestsInFlight = 8;

auto Shared(const SignOptions& o) { return std::tie(o.key, o.version, o.deterministic); }
auto Shared(const VerifyOptions& o) { return std::tie(o.key, o.version, o.public_key_pem); }

}  // namespace

// Answers a call once: with its result or at its deadline, whichever comes first.
template <typename Item, typename CallOptions, typename Result>
class Coalescer<Item, CallOptions, Result>::Reply {
 public:
  explicit Reply(Client::Callback<absl::StatusOr<Result>> done) : done_(std::move(done)) {}

  static void Expire(const std::shared_ptr<Reply>& reply, Replicas& replicas, absl::Time deadline) {
    reply->cancel_timer_ = replicas.RunAfter(deadline - absl::Now(), [reply] {
      reply->Answer(absl::DeadlineExceededError("the deadline passed"));
    });
  }

  bool answered() const { return answered_; }

  void OnResult(absl::StatusOr<Result> result) {
    if (cancel_timer_) cancel_timer_();
    Answer(std::move(result));
  }

 private:
  void Answer(absl::StatusOr<Result> result) {
    if (!answered_.exchange(true)) std::exchange(done_, nullptr)(std::move(result));
  }

  Client::Callback<absl::StatusOr<Result>> done_;
  absl::AnyInvocable<void()> cancel_timer_;
  std::atomic<bool> answered_ = false;
};

template <typename Item, typename CallOptions, typename Result>
bool Coalescer<Item, CallOptions, Result>::ByAllButDeadline::operator()(
    const CallOptions& a, const CallOptions& b) const {
  return Shared(a) < Shared(b);
}

template <typename Item, typename CallOptions, typename Result>
Coalescer<Item, CallOptions, Result>::~Coalescer() {
  const absl::MutexLock lock(mutex_,
                             absl::Condition(+[](Groups* all) { return all->empty(); }, &groups_));
}

template <typename Item, typename CallOptions, typename Result>
void Coalescer<Item, CallOptions, Result>::Submit(Item item, const CallOptions& options,
                                                  Client::Callback<absl::StatusOr<Result>> done) {
  Waiter waiter = {std::move(item), options.deadline, std::make_shared<Reply>(std::move(done))};
  absl::ReleasableMutexLock lock(mutex_);
  const auto group = groups_.try_emplace(options).first;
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

template <typename Item, typename CallOptions, typename Result>
void Coalescer<Item, CallOptions, Result>::Send(Groups::iterator group,
                                                std::vector<Waiter> waiters) {
  CallOptions options = group->first;
  options.deadline = absl::InfinitePast();
  std::vector<Item> items;
  items.reserve(waiters.size());
  for (Waiter& waiter : waiters) {
    items.push_back(std::move(waiter.item));
    options.deadline = std::max(options.deadline, waiter.deadline);
  }
  StartBatch(replicas_, std::move(items), options,
             BatchReceiver<Result>{
                 .result =
                     [waiters = std::move(waiters)](size_t index, absl::StatusOr<Result> result) {
                       waiters[index].reply->OnResult(std::move(result));
                     },
                 .done = [this, group] { SendNext(group); }});
}

template <typename Item, typename CallOptions, typename Result>
void Coalescer<Item, CallOptions, Result>::SendNext(Groups::iterator group) {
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

template class Coalescer<Payload, SignOptions, Signature>;
template class Coalescer<SignedPayload, VerifyOptions, Verdict>;

}  // namespace canopy::client
