#include "engine/runner.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace canopy::engine {
namespace {

template <typename Record>
void Wipe(std::span<Record> records) {
  explicit_bzero(records.data(), records.size_bytes());
}

void WipeJobs(const Staging& staging, const Batch& batch) {
  for (uint32_t pass = 0; pass < batch.passes; ++pass) {
    if (batch.operation == Operation::kSign) Wipe(staging.sign_jobs[pass].first(batch.count));
    if (batch.operation == Operation::kRoots) Wipe(staging.tree_jobs[pass].first(batch.count));
    if (batch.operation == Operation::kCache) Wipe(staging.tree_jobs[pass].first(1));
  }
}

}  // namespace

absl::Status Runner::Open() {
  const BackendInfo& info = backend_.info();
  const auto open = [&](Priority priority, int count) {
    return streams(priority).Open(backend_, priority, count);
  };
  ABSL_RETURN_IF_ERROR(open(Priority::kUrgent, info.urgent_streams));
  ABSL_RETURN_IF_ERROR(open(Priority::kBulk, std::max(info.sign_streams, info.verify_streams)));
  return open(Priority::kBackground, 1);
}

absl::Status Runner::Run(const Work& work, Write write, Read read) {
  const size_t capacity = backend_.Capacity(work.operation, *work.set);
  for (size_t first = 0; first < work.items; first += capacity) {
    const auto count = static_cast<uint32_t>(std::min(capacity, work.items - first));
    ABSL_RETURN_IF_ERROR(RunBatch(work, first, count, write, read));
  }
  return absl::OkStatus();
}

// Faults are rare, so a retry takes the whole batch again and needs no list of items.
absl::Status Runner::RunBatch(const Work& work, size_t first, uint32_t count, Write write,
                              Read read) {
  const Cost cost = backend_.EstimateCost(work.operation, *work.set);
  const absl::Duration estimate = (cost.latency + count * cost.per_item) * work.passes;
  StreamPool::Lease lease(streams(work.priority));
  Fault last = Fault::kNone;
  for (int tries = 0; tries < kMaxAttempts; ++tries) {
    ABSL_RETURN_IF_ERROR(health_.status());
    const Attempt attempt{.staging = lease.stream().staging(),
                          .batch = {.operation = work.operation,
                                    .set = work.set,
                                    .count = count,
                                    .passes = work.passes,
                                    .number = lease.NextNumber(),
                                    .timeout = 20 * estimate + batch_timeout_},
                          .first = first,
                          .retry = tries > 0};
    absl::Status ran = write(attempt);
    if (ran.ok()) ran = Submit(lease.stream(), attempt, work.observer);
    WipeJobs(attempt.staging, attempt.batch);
    if (!ran.ok()) return health_.Fail(ran);

    last = Fault::kNone;
    for (uint32_t index = 0; index < count; ++index) {
      const Fault fault = read(attempt, index);
      if (fault == Fault::kNone) continue;
      last = fault;
      Report(fault);
    }
    health_.CountBatch(last != Fault::kNone);
    if (last == Fault::kNone) return absl::OkStatus();
  }
  return health_.Fail(absl::DataLossError(
      absl::StrCat("a batch had faults ", kMaxAttempts, " times running (", FaultName(last), ")")));
}

absl::Status Runner::Submit(Stream& stream, const Attempt& attempt, Observer* observer) {
  const Batch& batch = attempt.batch;
  Wipe(attempt.staging.receipts.first(batch.count));
  const auto start = std::chrono::steady_clock::now();
  ABSL_ASSIGN_OR_RETURN(const absl::Duration launch, stream.Run(batch));
  if (observer != nullptr) {
    observer->OnBatch({.operation = batch.operation,
                       .set = batch.set,
                       .count = batch.count,
                       .launch = launch,
                       .duration = absl::FromChrono(std::chrono::steady_clock::now() - start)});
  }
  return absl::OkStatus();
}

void Runner::CountFault(Fault fault) {
  Report(fault);
  health_.CountBatch(/*faulty=*/true);
}

void Runner::Report(Fault fault) const {
  if (observer_ != nullptr) observer_->OnFault(FaultName(fault));
}

}  // namespace canopy::engine
