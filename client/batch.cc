#include "client/batch.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/retry.h"

namespace canopy::client {
namespace {

// Requests in flight for one batch: enough to keep a GPU busy while replies travel.
constexpr int kLanes = 4;

size_t SizeOf(const Payload& payload) { return payload.data.size() + payload.context.size(); }
size_t SizeOf(const SignedPayload& item) { return SizeOf(item.payload) + item.signature.size(); }

// A lane sends one request at a time, and takes more items when all of its own have results.
struct Lane {
  Retry retry;
  size_t server;
  std::vector<size_t> pending;  // Its items with no result yet. The first `sent` are in flight.
  size_t sent = 0;
  size_t answered = 0;
  std::vector<size_t> deferred;  // Answered with a transient error in this attempt,
  absl::Status deferral;         // and why.
};

template <typename Item, typename CallOptions, typename Result>
class Batch : public std::enable_shared_from_this<Batch<Item, CallOptions, Result>> {
 public:
  Batch(Replicas& replicas, std::vector<Item> items, const CallOptions& options,
        BatchReceiver<Result> receiver)
      : replicas_(replicas),
        items_(std::move(items)),
        receiver_(std::move(receiver)),
        finds_version_(kSigning && options.version == 0),
        options_(options) {}

  void Start() {
    // Until the first signature says which version signs, a second request might get another.
    if (!finds_version_) AddLanes();
    StartLane();
  }

 private:
  static constexpr bool kSigning = std::is_same_v<Result, Signature>;

  // Brings the one lane up to kLanes.
  void AddLanes() {
    for (int i = 1; i < kLanes; ++i) {
      {
        const absl::MutexLock lock(mutex_);
        if (next_ == items_.size()) return;
        ++lanes_;
      }
      StartLane();
    }
  }

  void StartLane() {
    absl::ReleasableMutexLock lock(mutex_);
    const Retry retry(replicas_.retry_limits(), options_.deadline, absl::Now());
    lock.Release();
    Send(std::make_shared<Lane>(Lane{.retry = retry, .server = replicas_.NextServer()}));
  }

  void Refill(Lane& lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    size_t bytes = 0;
    while (next_ < items_.size() && lane.pending.size() < request_items_) {
      bytes += SizeOf(items_[next_]);
      if (bytes > kRequestBytes && !lane.pending.empty()) break;
      lane.pending.push_back(next_++);
    }
  }

  void Send(const std::shared_ptr<Lane>& lane) {
    absl::ReleasableMutexLock lock(mutex_);
    if (lane->pending.empty()) Refill(*lane);
    lane->sent = failure_.ok() ? std::min(lane->pending.size(), request_items_) : 0;
    lane->answered = 0;
    lane->retry.OnProgress(progress_);
    const CallOptions options = options_;
    lock.Release();
    if (lane->sent == 0) {
      EndLane(*lane);
      return;
    }

    std::vector<Item*> items(lane->sent);
    for (size_t i = 0; i < items.size(); ++i) items[i] = &items_[lane->pending[i]];
    const Attempt attempt = {.server = lane->server++, .deadline = lane->retry.AttemptDeadline()};
    Receiver<Result> receiver = {
        .result = [this, lane](auto result) { OnResult(*lane, std::move(result)); },
        .done = [self = this->shared_from_this(),
                 lane](const absl::Status& status) { self->OnAttemptDone(lane, status); }};
    if (SizeOf(*items.front()) > kMaxItemBytes) {  // It is alone, as it is over kRequestBytes.
      receiver.result(absl::InvalidArgumentError(
          "message does not fit in a request of 32 MiB; use pre-hash signing"));
      receiver.done(absl::OkStatus());
    } else if constexpr (!kSigning) {
      replicas_.VerifyBatch(attempt, items, options, std::move(receiver));
    } else if (items_.size() == 1) {
      replicas_.Sign(attempt, items_.front(), options, std::move(receiver));
    } else {
      replicas_.SignBatch(attempt, items, options, std::move(receiver));
    }
  }

  void OnResult(Lane& lane, absl::StatusOr<Result> result) {
    const size_t index = lane.pending[lane.answered++];
    if (IsTransient(result.status().code())) {
      lane.deferred.push_back(index);
      lane.deferral = result.status();
      return;
    }
    absl::ReleasableMutexLock lock(mutex_);
    progress_ = absl::Now();
    const bool pins = kSigning && result.ok() && options_.version == 0 && result->version != 0;
    if (pins) options_.version = result->version;
    lock.Release();
    if (pins) AddLanes();
    receiver_.result(index, std::move(result));
  }

  void OnAttemptDone(const std::shared_ptr<Lane>& lane, absl::Status status) {
    if (status.ok() && !lane->deferred.empty()) status = lane->deferral;
    std::vector<size_t>& pending = lane->pending;
    pending.erase(pending.begin(), pending.begin() + static_cast<ptrdiff_t>(lane->answered));
    pending.insert(pending.begin(), lane->deferred.begin(), lane->deferred.end());
    lane->deferred.clear();

    const absl::Duration wait = status.ok() ? absl::ZeroDuration() : OnFailure(*lane, status);
    if (wait == absl::ZeroDuration()) {
      Send(lane);
    } else {
      replicas_.RunAfter(wait, [self = this->shared_from_this(), lane] { self->Send(lane); });
    }
  }

  // Returns how long the lane should wait before it goes on. Giving up sets `failure_`.
  absl::Duration OnFailure(Lane& lane, const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (absl::IsInvalidArgument(status) && lane.sent > 1) {
      // This server may have been set to take smaller batches.
      request_items_ = std::min(request_items_, lane.sent / 2);
      return absl::ZeroDuration();
    }
    // Just after a rotation, this replica may have yet to load the version that another one used.
    const bool lagging = absl::IsNotFound(status) && finds_version_ && options_.version != 0;
    lane.retry.OnProgress(progress_);
    const std::optional<absl::Duration> wait =
        lane.retry.OnFailure(lagging ? absl::StatusCode::kUnavailable : status.code(), absl::Now());
    if (!wait) failure_.Update(status);
    return wait.value_or(absl::ZeroDuration());
  }

  void EndLane(const Lane& lane) {
    absl::ReleasableMutexLock lock(mutex_);
    abandoned_.insert(abandoned_.end(), lane.pending.begin(), lane.pending.end());
    if (--lanes_ > 0) return;
    while (next_ < items_.size()) abandoned_.push_back(next_++);
    const std::vector<size_t> abandoned = std::move(abandoned_);
    const absl::Status failure = failure_;
    lock.Release();
    for (const size_t index : abandoned) receiver_.result(index, failure);
    receiver_.done();
  }

  Replicas& replicas_;
  std::vector<Item> items_;  // Each belongs to the lane that took it.
  BatchReceiver<Result> receiver_;
  const bool finds_version_;

  absl::Mutex mutex_;
  CallOptions options_ ABSL_GUARDED_BY(mutex_);
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;  // The first item that no lane has taken.
  size_t request_items_ ABSL_GUARDED_BY(mutex_) = kRequestItems;
  int lanes_ ABSL_GUARDED_BY(mutex_) = 1;
  absl::Time progress_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<size_t> abandoned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void StartBatch(Replicas& replicas, std::vector<Payload> payloads, const SignOptions& options,
                BatchReceiver<Signature> receiver) {
  std::make_shared<Batch<Payload, SignOptions, Signature>>(replicas, std::move(payloads), options,
                                                           std::move(receiver))
      ->Start();
}

void StartBatch(Replicas& replicas, std::vector<SignedPayload> items, const VerifyOptions& options,
                BatchReceiver<Verdict> receiver) {
  std::make_shared<Batch<SignedPayload, VerifyOptions, Verdict>>(replicas, std::move(items),
                                                                 options, std::move(receiver))
      ->Start();
}

}  // namespace canopy::client
