#include "loadtest/bench/timer.h"

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cmath>
#include <thread>

#include "absl/status/status_macros.h"

namespace canopy::loadtest {
namespace {

// Calls at least once. Records how long each call took.
absl::Status CallUntil(Caller& caller, double end, std::vector<double>& durations) {
  double now = Now();
  do {
    const double start = now;
    ABSL_RETURN_IF_ERROR(caller.Call());
    now = Now();
    durations.push_back(now - start);
  } while (now < end);
  return absl::OkStatus();
}

}  // namespace

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double Quantile(std::vector<double> values, double fraction) {
  const auto rank =
      static_cast<ptrdiff_t>(std::ceil(fraction * static_cast<double>(values.size())));
  const auto chosen = values.begin() + std::max<ptrdiff_t>(rank - 1, 0);
  std::ranges::nth_element(values, chosen);
  return *chosen;
}

absl::StatusOr<Measurement> Measure(std::span<const std::unique_ptr<Caller>> callers,
                                    uint32_t batch, Timing timing) {
  std::vector<absl::Status> results(callers.size());
  std::vector<std::vector<double>> durations(callers.size());
  std::vector<double> all_durations;
  std::vector<double> rates;
  double start = 0;
  // Runs on one thread while the others wait: after the warm-up, and after each run.
  const auto close_run = [&]() noexcept {
    const double elapsed = Now() - start;
    const size_t before = all_durations.size();
    for (std::vector<double>& own : durations) {
      all_durations.insert(all_durations.end(), own.begin(), own.end());
      own.clear();
    }
    const size_t calls = all_durations.size() - before;
    if (calls != 0) rates.push_back(static_cast<double>(calls * batch) / elapsed);
    start = Now();
  };
  std::barrier between_runs(static_cast<ptrdiff_t>(callers.size()), close_run);
  std::vector<std::jthread> threads;
  threads.reserve(callers.size());
  for (size_t i = 0; i < callers.size(); ++i) {
    threads.emplace_back([&, i] {
      results[i] = callers[i]->Call();
      between_runs.arrive_and_wait();
      for (int run = 0; run < timing.runs; ++run) {
        if (results[i].ok()) {
          results[i] = CallUntil(*callers[i], start + timing.seconds, durations[i]);
        }
        between_runs.arrive_and_wait();
      }
    });
  }
  threads.clear();

  for (const absl::Status& result : results) ABSL_RETURN_IF_ERROR(result);
  ABSL_RETURN_IF_ERROR(callers.back()->Check());
  const double median = Quantile(rates, 0.5);
  return Measurement{.per_second = median,
                     .latency_ms = 1e3 * Quantile(all_durations, 0.5),
                     .p99_ms = 1e3 * Quantile(all_durations, 0.99),
                     .spread = (std::ranges::max(rates) - std::ranges::min(rates)) / median};
}

}  // namespace canopy::loadtest
