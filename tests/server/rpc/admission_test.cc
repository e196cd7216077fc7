#include "server/rpc/admission.h"

#include <deque>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace canopy::server {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

class FakeCall final : public Admission::Ticket {
 public:
  explicit FakeCall(std::string connection) : Ticket(std::move(connection)) {}
  bool reading = false;
  bool evicted = false;

 private:
  void OnTurn() override { reading = true; }
  void Evict() override { evicted = true; }
};

// One caller alone has room for 30 calls, 3 reads and 6 MiB of replies.
class AdmissionTest : public testing::Test {
 protected:
  FakeCall& Arrive(std::string_view caller, const std::string& connection = "one") {
    FakeCall& call = calls_.emplace_back(connection);
    EXPECT_TRUE(admission_.Enter(call, caller).ok());
    call.reading = admission_.BeginRead(call);
    return call;
  }

  // Takes all of this caller's reads, and returns the first.
  FakeCall& Crowd(std::string_view caller) {
    FakeCall& first = Arrive(caller);
    EXPECT_TRUE(first.reading && Arrive(caller).reading && Arrive(caller).reading);
    return first;
  }

  Admission& admission() { return admission_; }

 private:
  std::deque<FakeCall> calls_;
  Admission admission_{{.calls = 40,
                        .request_bytes = 4 * kMaxRequestBytes,
                        .reply_bytes = 8 * kMiB,
                        .patience = absl::Seconds(10)}};
};

TEST_F(AdmissionTest, ACallWaitsUnreadUntilMemoryIsFree) {
  FakeCall& first = Crowd("a");
  FakeCall& waiting = Arrive("a");
  admission().SetRequestBytes(first, kMaxRequestBytes);
  EXPECT_FALSE(waiting.reading);
  admission().SetRequestBytes(first, 100);
  EXPECT_TRUE(waiting.reading);
  EXPECT_EQ(admission().usage().request_bytes, 3 * kMaxRequestBytes);
}

TEST_F(AdmissionTest, AnotherCallerDoesNotWait) {
  Crowd("a");
  EXPECT_FALSE(Arrive("a").reading);
  EXPECT_TRUE(Arrive("b").reading);
}

TEST_F(AdmissionTest, ACallersConnectionsTakeTurns) {
  FakeCall& first = Crowd("a");
  FakeCall& second = Arrive("a", "busy");
  FakeCall& third = Arrive("a", "busy");
  FakeCall& quiet = Arrive("a", "quiet");
  admission().Leave(first);
  admission().Leave(second);
  EXPECT_TRUE(quiet.reading);
  EXPECT_FALSE(third.reading);
}

TEST(AdmissionOfLargeRequestsTest, TheirConnectionLeavesRoomForTheCallersOthers) {
  Admission admission({.calls = 100, .request_bytes = 32 * kMaxRequestBytes});
  std::deque<FakeCall> calls;
  const auto reads = [&](const std::string& connection) {
    FakeCall& call = calls.emplace_back(connection);
    return admission.Enter(call, "a").ok() && admission.BeginRead(call);
  };
  while (reads("large")) admission.SetRequestBytes(calls.back(), kMaxRequestBytes);
  FakeCall& waiting = calls.back();
  EXPECT_TRUE(reads("small"));
  admission.Leave(calls.back());
  EXPECT_FALSE(waiting.reading);
  admission.Leave(calls.front());
  EXPECT_TRUE(waiting.reading);
}

TEST_F(AdmissionTest, ACancelledCallGivesUpItsTurn) {
  FakeCall& first = Crowd("a");
  FakeCall& cancelled = Arrive("a");
  FakeCall& next = Arrive("a");
  EXPECT_FALSE(admission().StopWaiting(first));
  EXPECT_TRUE(admission().StopWaiting(cancelled));
  admission().Leave(first);
  EXPECT_FALSE(cancelled.reading);
  EXPECT_TRUE(next.reading);
}

TEST_F(AdmissionTest, CallsPastTheLimitAreRefused) {
  for (int i = 0; i < 30; ++i) Arrive("a");
  FakeCall extra("one");
  EXPECT_EQ(admission().Enter(extra, "a").code(), absl::StatusCode::kUnavailable);
  Arrive("b");
  EXPECT_EQ(admission().Enter(extra, "a").code(), absl::StatusCode::kResourceExhausted);
}

TEST_F(AdmissionTest, MemoryWantedAheadOfNeedRunsOutFirstAndAllOfItComesBack) {
  FakeCall& call = Arrive("a");
  EXPECT_TRUE(admission().ReserveReply(call, 4 * kMiB, /*ahead=*/true));
  EXPECT_FALSE(admission().ReserveReply(call, kMiB, /*ahead=*/true));
  EXPECT_TRUE(admission().ReserveReply(call, 2 * kMiB, /*ahead=*/false));
  EXPECT_FALSE(admission().ReserveReply(call, kMiB, /*ahead=*/false));
  admission().Leave(call);
  const Admission::Usage usage = admission().usage();
  EXPECT_EQ(usage.calls + usage.request_bytes + usage.reply_bytes, 0);
}

TEST_F(AdmissionTest, AStalledCallIsEvictedOnlyWhenItsMemoryIsNeeded) {
  const absl::Time start = absl::UnixEpoch();
  FakeCall& stalled = Crowd("a");
  stalled.set_blocked_since(start);
  admission().EvictStalled(start + absl::Hours(1));
  EXPECT_FALSE(stalled.evicted);

  FakeCall& innocent = Arrive("b");
  innocent.set_blocked_since(start);
  admission().SetRequestBytes(innocent, kMiB);
  Arrive("a");
  admission().EvictStalled(start + absl::Seconds(9));
  EXPECT_FALSE(stalled.evicted);
  admission().EvictStalled(start + absl::Seconds(11));
  EXPECT_TRUE(stalled.evicted);
  EXPECT_FALSE(innocent.evicted);
}

}  // namespace
}  // namespace canopy::server
