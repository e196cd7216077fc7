#include "loadtest/load/options.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

#include "CLI/CLI.hpp"
#include "common/options.h"

namespace canopy::loadtest {
namespace {

bool IsBatch(Rpc rpc) { return rpc == Rpc::kSignBatch || rpc == Rpc::kVerifyBatch; }

void AddWorkloadOptions(CLI::App& app, LoadOptions& options) {
  app.option_defaults()->group("What to send");
  const std::map<std::string, Rpc> rpcs = {{"sign", Rpc::kSign},
                                           {"sign-batch", Rpc::kSignBatch},
                                           {"verify", Rpc::kVerify},
                                           {"verify-batch", Rpc::kVerifyBatch}};
  app.add_option_function<std::string>(
         "--rpc", [&options, rpcs](const std::string& name) { options.rpc = rpcs.at(name); },
         "The call to make [sign]")
      ->check(CLI::IsMember(rpcs));
  app.add_option("--batch", options.batch, "Items in a sign-batch or verify-batch call [256]")
      ->check(CLI::Range(1, 1 << 20));
  CLI::Option* keys = app.add_option("--key", options.keys, "Keys, as in a=3,b=1 [default]")
                          ->delimiter(',')
                          ->type_name("NAME[=WEIGHT]");
  app.add_flag("--all-keys", options.all_keys, "Every key that can sign, evenly")->excludes(keys);
  app.add_option("--message-size", options.message_sizes, "Sizes, as in 32=9,64KiB=1 [32]")
      ->delimiter(',')
      ->type_name("SIZE[=WEIGHT]");
}

void AddPaceOptions(CLI::App& app, LoadOptions& options) {
  app.option_defaults()->group("How fast");
  app.add_option("--concurrency", options.concurrency,
                 "Calls in flight [256, or 16 batches]; in an open loop, the most [4096, or 256]")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--rate", options.pace.rate,
                 "Open loop: offer this many items a second, whatever the server does")
      ->check(CLI::Range(0.01, 1e8));
  constexpr absl::Duration kMost = absl::Hours(720);
  common::AddDurationOption(
      app, "--sweep", options.sweep_p99, absl::Microseconds(1), kMost,
      "Find the highest rate with no failure and at most this p99; starts at --rate");
  common::AddDurationOption(app, "--duration", options.pace.duration, absl::Milliseconds(10), kMost,
                            "How long to measure; in a sweep, each rate [10s]");
  common::AddDurationOption(app, "--warmup", options.pace.warmup, absl::ZeroDuration(), kMost,
                            "Load to send before measuring [1s]");
  common::AddDurationOption(app, "--timeout", options.pace.timeout, absl::Milliseconds(1), kMost,
                            "Each call's deadline [30s]");
  options.connections = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 8U);
  app.add_option("--connections", options.connections,
                 "Connections to each server, with a thread each [half the cores, up to 8]")
      ->check(CLI::Range(1, 4096));
}

void AddResultOptions(CLI::App& app, LoadOptions& options) {
  app.option_defaults()->group("Results");
  app.add_option("--samples", options.samples, "Signatures of each run to check with OpenSSL [200]")
      ->check(CLI::Range(0, 100'000));
  app.add_option("--json", options.json_path, "Write the results; - is standard output")
      ->type_name("FILE");
  app.add_option("--html", options.html_path, "Write a report with plots")->type_name("FILE");
  app.add_flag("--quiet", options.quiet, "Show no progress");
}

}  // namespace

Pace LoadOptions::ClosedLoop() const {
  Pace closed = pace;
  closed.rate.reset();
  closed.concurrency = concurrency.value_or(IsBatch(rpc) ? 16 : 256);
  return closed;
}

Pace LoadOptions::OpenLoop(double rate) const {
  Pace open = pace;
  open.rate = rate;
  open.concurrency = concurrency.value_or(IsBatch(rpc) ? 256 : 4096);
  return open;
}

std::variant<LoadOptions, ExitCode> ParseLoadOptions(int argc, char** argv) {
  LoadOptions options;
  CLI::App app("Loads a Canopy server through gRPC, and checks what comes back.", "canopy-load");
  app.footer(
      "Exit status: 0 all good; 1 a wrong signature or verdict; 2 could not run; 3 calls failed, "
      "or a sweep found no rate.");
  AddWorkloadOptions(app, options);
  AddPaceOptions(app, options);
  AddResultOptions(app, options);
  options.connection.AddTo(app);
  app.callback([&options] {
    if (options.batch != 0 && !IsBatch(options.rpc)) {
      throw CLI::ValidationError("--batch", "needs --rpc sign-batch or --rpc verify-batch");
    }
    if (std::isnan(options.pace.rate.value_or(0))) {
      throw CLI::ValidationError("--rate", "is not a number");
    }
    if (options.batch == 0) options.batch = IsBatch(options.rpc) ? 256 : 1;
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kAllGood : kCouldNotRun;
  }
  return options;
}

}  // namespace canopy::loadtest
