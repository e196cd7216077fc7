#include "server/cli/serve_command.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string>
#include <thread>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/data_folder.h"
#include "common/heap.h"
#include "server/server.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace canopy::server {
namespace {

// Releasing a hung GPU can block for ever, and the process must still end.
constexpr unsigned kSecondsToRelease = 10;

// gRPC and protobuf log what strangers send them. Their errors go into our log as one escaped line
// a second at most, and the rest only when debugging.
class LibraryLog final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const int64_t second = absl::ToUnixSeconds(entry.timestamp());
    const bool shown = entry.log_severity() == absl::LogSeverity::kError &&
                       last_second_.exchange(second) != second;
    spdlog::log(shown ? spdlog::level::warn : spdlog::level::debug, "{}: {}",
                entry.source_basename(), absl::CHexEscape(entry.text_message()));
  }

 private:
  std::atomic<int64_t> last_second_ = 0;
};

void SetUpLog(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("canopyd"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(level));
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

void SetUpProcess() {
  // Each connection takes a descriptor, and the usual soft limit is 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  common::UseHugePages();
}

std::string ShellQuote(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

void LogSignCommand(const ServeOptions& options, const std::string& address) {
  if (!options.tls_cert.empty() || !options.token_file.empty()) return;  // It would need more.
  std::error_code ignored;
  const auto client =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "canopy";
  std::string command = absl::StrCat(ShellQuote(client.string()), " sign");
  if (address != ServeOptions().listen) {
    absl::StrAppend(&command, " --server ", ShellQuote(address));
  }
  if (options.data != common::DefaultDataFolder()) {
    absl::StrAppend(&command, " --data ", ShellQuote(absolute(options.data, ignored).string()));
  }
  spdlog::info("ready; to sign a file, run: {} FILE", command);
}

absl::Status ServeUntilSignal(const ServeOptions& options) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // Every later thread inherits this.

  const absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(options);
  if (!server.ok()) return server.status();
  LogSignCommand(options, (*server)->address());

  std::atomic<bool> over = false;
  std::thread listener([&] {
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !over;) {
      (*server)->Stop(signal == SIGTERM ? options.shutdown_delay : absl::ZeroDuration());
    }
  });
  const absl::Status outcome = (*server)->Run();
  over = true;
  pthread_kill(listener.native_handle(), SIGINT);
  listener.join();
  alarm(kSecondsToRelease);
  return outcome;
}

}  // namespace

int Serve(const ServeOptions& options) {
  SetUpLog(options.log_level);
  SetUpProcess();
  LibraryLog library_log;
  absl::AddLogSink(&library_log);
  const absl::Status outcome = ServeUntilSignal(options);
  absl::RemoveLogSink(&library_log);
  if (outcome.ok()) return EXIT_SUCCESS;
  spdlog::error("{}", outcome.message());
  return EXIT_FAILURE;
}

}  // namespace canopy::server
