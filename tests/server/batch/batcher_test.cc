#include "server/batch/batcher.h"

#include <array>
#include <atomic>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/batch/thread_pool.h"
#include "tests/server/batch/jobs.h"

namespace canopy::server {
namespace {

using absl::StatusCode;
using engine::Priority;
using testing::ElementsAre;
using testing::Pair;

// One urgent and one bulk stream. While it is held, batches start and do not end.
class FakeRunner final : public Runner {
 public:
  using Batches = std::vector<std::pair<Priority, size_t>>;

  int concurrency(Priority /*priority*/) const override { return 1; }
  engine::Cost EstimateCost(const slhdsa::ParameterSet& /*set*/) const override {
    return {absl::Microseconds(50), absl::Microseconds(100)};
  }
  uint32_t BatchLimit(const slhdsa::ParameterSet& /*set*/) const override { return 100; }

  absl::Status Run(const Jobs& jobs, Priority priority) override {
    const size_t items = CountItems(jobs);
    absl::MutexLock lock(mutex_);
    batches_.emplace_back(priority, items);
    mutex_.Await(absl::Condition(&open_));
    if (broken_) return absl::UnavailableError("broken");
    items_done_ += items;
    return absl::OkStatus();
  }

  void Hold() { Set(open_, false); }
  void Release() { Set(open_, true); }
  void Break() { Set(broken_, true); }

  Batches WaitForBatches(size_t count) {
    absl::MutexLock lock(mutex_);
    const auto started = [&] { return batches_.size() >= count; };
    mutex_.Await(absl::Condition(&started));
    return batches_;
  }

  size_t items_done() {
    absl::MutexLock lock(mutex_);
    return items_done_;
  }

 private:
  void Set(bool& flag, bool value) {
    absl::MutexLock lock(mutex_);
    flag = value;
  }

  absl::Mutex mutex_;
  bool open_ = true;
  bool broken_ = false;
  Batches batches_;
  size_t items_done_ = 0;
};

class BatcherTest : public testing::Test {
 protected:
  void Start(const std::vector<Runner*>& runners) {
    pool_.emplace(2);
    const auto executor = [this](absl::AnyInvocable<void()> task) {
      pool_->Run(kLargeWorkBytes + 1, std::move(task));
    };
    batcher_.emplace(runners, Batcher::Options{absl::Seconds(1), executor});
  }

  // Returns once every accepted job is done.
  void Stop() {
    batcher_.reset();
    pool_.reset();
  }

  absl::Status Submit(std::unique_ptr<Job> job) {
    job->done = [this, items = job->size()](const absl::Status& status) {
      items_by_code_[status.raw_code()] += items;
    };
    return batcher_->Submit(std::move(job));
  }

  size_t Items(StatusCode code) const { return items_by_code_[static_cast<size_t>(code)]; }
  FakeRunner& runner(size_t index) { return runners_[index]; }
  Batcher& batcher() { return *batcher_; }

 private:
  std::array<FakeRunner, 3> runners_;
  std::array<std::atomic<size_t>, 17> items_by_code_{};
  std::optional<ThreadPool> pool_;
  std::optional<Batcher> batcher_;
};

TEST_F(BatcherTest, ALoneJobStartsAtOnceAndBatchesGrowWhileTheEngineIsBusy) {
  Start({&runner(0)});
  runner(0).Hold();
  ASSERT_TRUE(Submit(MakeJob("a")).ok());
  runner(0).WaitForBatches(1);
  for (int i = 0; i < 8; ++i) ASSERT_TRUE(Submit(MakeJob("a")).ok());
  runner(0).Release();
  Stop();
  EXPECT_THAT(runner(0).WaitForBatches(2),
              ElementsAre(Pair(Priority::kUrgent, 1), Pair(Priority::kUrgent, 8)));
  EXPECT_EQ(Items(StatusCode::kOk), 9);
}

TEST_F(BatcherTest, AnUrgentJobDoesNotWaitBehindALongUrgentBatch) {
  Start({&runner(0)});
  runner(0).Hold();
  ASSERT_TRUE(Submit(MakeJob("a", kFastSet, 10)).ok());
  runner(0).WaitForBatches(1);
  ASSERT_TRUE(Submit(MakeJob("b")).ok());
  EXPECT_THAT(runner(0).WaitForBatches(2),
              ElementsAre(Pair(Priority::kUrgent, 10), Pair(Priority::kBulk, 1)));
  runner(0).Release();
}

TEST_F(BatcherTest, BulkWorkLeavesTheUrgentStreamFree) {
  Start({&runner(0)});
  runner(0).Hold();
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(Submit(MakeJob("a", kSlowSet, 100, true)).ok());
  runner(0).WaitForBatches(1);
  ASSERT_TRUE(Submit(MakeJob("b")).ok());
  EXPECT_THAT(runner(0).WaitForBatches(2),
              ElementsAre(Pair(Priority::kBulk, 100), Pair(Priority::kUrgent, 1)));
  runner(0).Release();
}

TEST_F(BatcherTest, AJobGoesToTheLeastLoadedEngine) {
  Start({&runner(0), &runner(1)});
  runner(0).Hold();
  ASSERT_TRUE(Submit(MakeJob("a", kFastSet, 100, true)).ok());
  runner(0).WaitForBatches(1);
  ASSERT_TRUE(Submit(MakeJob("a")).ok());
  EXPECT_THAT(runner(1).WaitForBatches(1), ElementsAre(Pair(Priority::kUrgent, 1)));
  runner(0).Release();
}

TEST_F(BatcherTest, TheEstimatedDelayCountsWorkInProgress) {
  Start({&runner(0)});
  EXPECT_EQ(batcher().EstimateDelay(*MakeJob("a")), absl::Microseconds(150));
  runner(0).Hold();
  ASSERT_TRUE(Submit(MakeJob("b", kFastSet, 100, true)).ok());
  runner(0).WaitForBatches(1);
  EXPECT_GT(batcher().EstimateDelay(*MakeJob("a")), absl::Milliseconds(10));
  runner(0).Release();
}

TEST_F(BatcherTest, TheJobsOfAFailedEngineMoveToAnother) {
  Start({&runner(0), &runner(1)});
  runner(0).Break();
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(Submit(MakeJob("a", kFastSet, 60, true)).ok());
  Stop();
  EXPECT_EQ(runner(0).WaitForBatches(1).size(), 1);
  EXPECT_EQ(runner(1).items_done(), 1200);
  EXPECT_EQ(Items(StatusCode::kOk), 1200);
}

TEST_F(BatcherTest, WithNoEngineLeftEverythingIsUnavailable) {
  Start({&runner(0)});
  runner(0).Hold();
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(Submit(MakeJob("a", kFastSet, 60, true)).ok());
  runner(0).Break();
  runner(0).Release();
  while (Items(StatusCode::kUnavailable) < 300) std::this_thread::yield();
  EXPECT_EQ(Submit(MakeJob("a")).code(), StatusCode::kUnavailable);
  EXPECT_EQ(batcher().queued_work(), absl::ZeroDuration());
}

// A lost wake-up hangs this test, and a job that is run or answered twice spoils its sums.
TEST_F(BatcherTest, UnderRandomLoadAndFailuresEveryAcceptedJobEndsExactlyOnce) {
  Start({&runner(0), &runner(1), &runner(2)});
  const std::atomic<bool> cancelled = true;
  std::atomic<size_t> wanted = 0;
  std::atomic<size_t> withdrawn = 0;
  const auto submit_many = [&](size_t seed) {
    std::mt19937_64 random(seed);
    for (int i = 0; i < 3000; ++i) {
      const size_t items = random() % 4 == 0 ? 1 + random() % 100 : 1;
      auto job = MakeJob(std::array{"a", "b", "c"}[random() % 3],
                         slhdsa::kParameterSets[random() % 3], items, items > kMaxUrgentItems);
      const bool withdraw = random() % 10 == 0;
      if (withdraw) job->owner.cancelled = &cancelled;
      if (Submit(std::move(job)).ok()) (withdraw ? withdrawn : wanted) += items;
      if (seed < 2 && i == 1000) runner(seed).Break();
      if (random() % 8 == 0) std::this_thread::yield();
    }
  };
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (size_t seed = 0; seed < 4; ++seed) callers.emplace_back(submit_many, seed);
  callers.clear();
  Stop();

  EXPECT_GT(wanted, 0);
  EXPECT_EQ(Items(StatusCode::kOk), wanted);
  EXPECT_EQ(Items(StatusCode::kDeadlineExceeded), withdrawn);
  EXPECT_EQ(runner(0).items_done() + runner(1).items_done() + runner(2).items_done(), wanted);
}

TEST(ThreadPoolTest, SmallWorkRunsAtOnceWhileLargeWorkFillsThePool) {
  absl::Notification release;
  ThreadPool pool(1);
  pool.Run(kLargeWorkBytes + 1, [&] { release.WaitForNotification(); });
  std::thread::id ran_on;
  pool.Run(kLargeWorkBytes, [&] { ran_on = std::this_thread::get_id(); });
  EXPECT_EQ(ran_on, std::this_thread::get_id());
  release.Notify();
}

}  // namespace
}  // namespace canopy::server
