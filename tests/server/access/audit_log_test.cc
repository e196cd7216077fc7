#include "server/access/audit_log.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "absl/status/status_matchers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/access/refusal_quota.h"
#include "tests/support/status_is.h"
#include "tests/support/temp_folder.h"

namespace canopy::server {
namespace {

using ::absl_testing::IsOk;
using ::canopy::test::StatusIs;
using ::canopy::test::TempFolder;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr absl::Duration kPatient = absl::Minutes(1);
constexpr absl::StatusCode kUnavailable = absl::StatusCode::kUnavailable;

absl::Status Write(AuditLog& log, const AuditRecord& record = {.method = "Sign"}) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> result = promise.get_future();
  log.Write(record, [promise = std::move(promise)](absl::Status s) mutable {
    promise.set_value(std::move(s));
  });
  return result.get();
}

TEST(AuditLogTest, AnyTextStaysOnOneShortLine) {
  const TempFolder folder;
  const auto log = *AuditLog::Open({.path = folder / "log", .timeout = kPatient});
  ASSERT_THAT(Write(*log, {.method = "Sign",
                           .peer = std::string(1000, 'p'),
                           .key = "a\"\n\\\xff",
                           .version = 2,
                           .count = 3,
                           .code = absl::StatusCode::kNotFound}),
              IsOk());
  EXPECT_THAT(folder.Read("log"),
              EndsWith(absl::StrCat(R"(Z","method":"Sign","peer":")", std::string(128, 'p'),
                                    R"(","key":"a\u0022\u000a\u005c\u00ff","version":2,"count":3,)"
                                    R"("code":"NOT_FOUND"})"
                                    "\n")));
}

TEST(AuditLogTest, EachLineIsInTheFileBeforeItsAnswer) {
  const TempFolder folder;
  const auto log = *AuditLog::Open({.path = folder / "log", .sync = false, .timeout = kPatient});
  const auto write_many = [&](int thread) {
    for (int i = 0; i < 50; ++i) {
      const std::string key = absl::StrCat(thread, "-", i, ".");
      ASSERT_THAT(Write(*log, {.key = key}), IsOk());
      ASSERT_THAT(folder.Read("log"), HasSubstr(key));
    }
  };
  const std::array<std::jthread, 3> threads = {
      std::jthread(write_many, 0), std::jthread(write_many, 1), std::jthread(write_many, 2)};
}

TEST(AuditLogTest, ClosingWritesWhatIsQueuedAfterATornLine) {
  const TempFolder folder;
  folder.Write("log", "{\"time");
  (*AuditLog::Open({.path = folder / "log", .timeout = kPatient}))->Write({.key = "a"}, nullptr);
  const std::vector<std::string> lines = absl::StrSplit(folder.Read("log"), '\n');
  EXPECT_THAT(lines, ElementsAre("{\"time", StartsWith("{\"time\":"), ""));
}

TEST(AuditLogTest, StrangersCannotFillTheDiskAndCallersAreStillLogged) {
  const TempFolder folder;
  {
    const auto log = *AuditLog::Open({.path = folder / "log", .timeout = kPatient});
    for (int i = 0; i < 20 * RefusalQuota::kBurst; ++i) {
      log->Write({.code = absl::StatusCode::kUnauthenticated}, nullptr);
    }
    log->Write({.caller = "known", .code = kUnavailable}, nullptr);
  }
  const std::string lines = folder.Read("log");
  EXPECT_GT(std::ranges::count(lines, '\n'), RefusalQuota::kBurst);
  EXPECT_LT(std::ranges::count(lines, '\n'), 2 * RefusalQuota::kBurst);
  EXPECT_THAT(lines, HasSubstr("known"));
}

TEST(RefusalQuotaTest, AllowsABurstAndThenCountsWhatItSkips) {
  RefusalQuota quota;
  const absl::Time start = absl::UnixEpoch();
  for (int i = 0; i < RefusalQuota::kBurst; ++i) ASSERT_EQ(quota.Take(start), 0);
  EXPECT_EQ(quota.Take(start), std::nullopt);
  EXPECT_EQ(quota.Take(start + absl::Milliseconds(999)), std::nullopt);
  EXPECT_EQ(quota.Take(start + absl::Seconds(1)), 2);
  // A clock that is set back does not silence it for that long.
  EXPECT_EQ(quota.Take(start - absl::Hours(1)), std::nullopt);
  EXPECT_EQ(quota.Take(start - absl::Hours(1) + absl::Seconds(1)), 1);
}

TEST(AuditLogTest, FullDiskFailsUntilThereIsRoom) {
  const TempFolder folder;
  std::filesystem::create_symlink("/dev/full", folder / "log");
  std::vector<absl::Status> health;
  const auto log = *AuditLog::Open({.path = folder / "log",
                                    .timeout = kPatient,
                                    .on_health = [&](const auto& s) { health.push_back(s); }});
  EXPECT_THAT(Write(*log), StatusIs(kUnavailable));
  EXPECT_THAT(Write(*log), StatusIs(kUnavailable));
  std::filesystem::remove(folder / "log");
  EXPECT_THAT(Write(*log), IsOk());
  EXPECT_THAT(health, ElementsAre(StatusIs(::testing::_, HasSubstr("No space left")), IsOk()));
}

TEST(AuditLogTest, BlockedDiskFailsEveryWaiterAndDoesNotHoldUpClosing) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder / "log").c_str(), 0600), 0);
  const int pipe = open((folder / "log").c_str(), O_RDWR | O_NONBLOCK);
  while (write(pipe, "x", 1) == 1) {
  }
  std::atomic<size_t> counted = 0;
  std::atomic<size_t> refused = 0;
  {
    const auto log = *AuditLog::Open({.path = folder / "log",
                                      .timeout = absl::Milliseconds(50),
                                      .max_queued_bytes = 1000,
                                      .on_failed_lines = [&](size_t lines) { counted += lines; }});
    EXPECT_THAT(Write(*log), StatusIs(kUnavailable));
    for (int i = 0; i < 100; ++i) {
      log->Write({}, [&](const absl::Status& status) { refused += absl::IsUnavailable(status); });
    }
    EXPECT_GT(refused, 50) << "those that find the queue full are refused at once";
  }
  EXPECT_EQ(refused, 100);
  EXPECT_EQ(counted, 101);
  close(pipe);
}

}  // namespace
}  // namespace canopy::server
