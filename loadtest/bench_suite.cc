#include "loadtest/bench_suite.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/engine.h"
#include "loadtest/bench_callers.h"

namespace canopy::loadtest {
namespace {

using engine::Engine;
using engine::Operation;
using slhdsa::ParameterSet;
using Keys = std::vector<std::shared_ptr<const engine::Key>>;

constexpr uint32_t kManyKeys = 100;

absl::StatusOr<Keys> MakeKeys(Engine& engine, const ParameterSet& set, uint32_t count) {
  ABSL_ASSIGN_OR_RETURN(auto generated, engine.GenerateKeys(set, count));
  ABSL_ASSIGN_OR_RETURN(const auto loaded, engine.LoadKeys(std::move(generated)));
  Keys keys;
  for (const engine::LoadedKey& key : loaded) {
    ABSL_ASSIGN_OR_RETURN(keys.emplace_back(), key);
  }
  return keys;
}

// Signs lone messages until `finished` says so, resting for nine times as long as each took. It is
// given the seconds to wait. Returns their 99th percentile, in milliseconds.
absl::StatusOr<double> TrickleP99(Engine& engine, KeyList keys,
                                  const std::function<bool(double)>& finished) {
  ABSL_ASSIGN_OR_RETURN(const Callers callers, EngineCallers(engine, Operation::kSign, keys, 1, 1));
  std::vector<double> durations;
  do {
    const double start = Now();
    ABSL_RETURN_IF_ERROR(callers.front()->Call());
    durations.push_back(Now() - start);
  } while (!finished(9 * durations.back()));
  return 1e3 * Quantile(durations, 0.99);
}

class EngineBench {
 public:
  EngineBench(const BackendFactory& create, const BenchPlan& plan, BenchReport& report)
      : create_(create), plan_(plan), report_(report) {}

  absl::Status Run() {
    ABSL_ASSIGN_OR_RETURN(auto backend, create_());
    cache_bytes_ = plan_.cache_bytes.value_or(backend->info().cache_bytes_per_key);
    ABSL_ASSIGN_OR_RETURN(plain_, Engine::Create(std::move(backend), {.cache_bytes = 0}));
    for (const ParameterSet* set : plan_.sets) {
      std::vector<uint32_t> key_counts = plan_.keys;
      if (key_counts.empty()) key_counts = {1};
      for (const uint32_t count : key_counts) ABSL_RETURN_IF_ERROR(RunKeys(*set, count));
      if (plan_.keys.empty() && set->short_name() == "SHA2-128f" && WantsCache()) {
        ABSL_ASSIGN_OR_RETURN(const Keys keys, MakeKeys(*plain_, *set, kManyKeys));
        ABSL_RETURN_IF_ERROR(RunCached(keys));
      }
    }
    return absl::OkStatus();
  }

 private:
  bool WantsCache() const {
    return absl::c_linear_search(plan_.cache, true) &&
           absl::c_linear_search(plan_.operations, Operation::kSign);
  }

  absl::Status RunKeys(const ParameterSet& set, uint32_t count) {
    ABSL_ASSIGN_OR_RETURN(const Keys keys, MakeKeys(*plain_, set, count));
    for (const Operation operation : plan_.operations) {
      if (operation != Operation::kSign || absl::c_linear_search(plan_.cache, false)) {
        ABSL_RETURN_IF_ERROR(RunFigures(*plain_, operation, keys, std::nullopt));
      }
      if (operation == Operation::kSign && WantsCache()) {
        ABSL_RETURN_IF_ERROR(RunCached(keys));
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunCached(const Keys& keys) {
    if (cached_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(auto backend, create_());
      const engine::Options options{.cache_bytes_per_key = cache_bytes_,
                                    .cache_bytes = cache_bytes_};
      ABSL_ASSIGN_OR_RETURN(cached_, Engine::Create(std::move(backend), options));
    }
    ABSL_ASSIGN_OR_RETURN(const CacheFigures cache, BuildCache(keys));
    return RunFigures(*cached_, Operation::kSign, keys, cache);
  }

  absl::StatusOr<CacheFigures> BuildCache(const Keys& keys) {
    CacheFigures figures{};
    ABSL_RETURN_IF_ERROR(plain_->SetPasses(plan_.passes.back()));
    ABSL_RETURN_IF_ERROR(cached_->SetPasses(plan_.passes.back()));
    const double idle_until = Now() + plan_.timing.seconds;
    ABSL_ASSIGN_OR_RETURN(figures.idle_p99_ms, TrickleP99(*plain_, keys, [&](double rest) {
                            absl::SleepFor(absl::Seconds(std::min(rest, idle_until - Now())));
                            return Now() >= idle_until;
                          }));

    ABSL_RETURN_IF_ERROR(cached_->WaitForCache());  // Frees the last keys' trees.
    const double start = Now();
    for (const auto& key : keys) cached_->Warm(key);
    auto built = std::async(std::launch::async, [&] {
      absl::Status status = cached_->WaitForCache();
      figures.build_seconds = Now() - start;
      return status;
    });
    ABSL_ASSIGN_OR_RETURN(figures.building_p99_ms, TrickleP99(*cached_, keys, [&](double rest) {
                            return built.wait_for(std::chrono::duration<double>(rest)) ==
                                   std::future_status::ready;
                          }));
    ABSL_RETURN_IF_ERROR(built.get());
    for (const engine::CacheStats& stats : cached_->cache_stats()) {
      figures.layers = stats.keys == keys.size() ? stats.min_layers : 0;
      figures.bytes = stats.bytes;
    }
    return figures;
  }

  absl::Status RunFigures(Engine& engine, Operation operation, const Keys& keys,
                          const std::optional<CacheFigures>& cache) {
    std::vector<uint32_t> batches = plan_.batches;
    if (batches.empty()) {
      batches = {0};
      // The latency figure goes with the headline rate.
      if (operation == Operation::kSign && keys.size() == 1 && cache.has_value() == WantsCache()) {
        batches.push_back(1);
      }
    }
    const std::vector<uint32_t> one_pass = {1};
    for (const uint32_t passes : operation == Operation::kVerify ? one_pass : plan_.passes) {
      ABSL_RETURN_IF_ERROR(engine.SetPasses(passes));
      for (const uint32_t batch : batches) {
        Figure figure{
            .backend = engine.info().kind,
            .device = engine.info().description,
            .set = &keys.front()->set(),
            .operation = operation,
            .passes = passes,
            .keys = static_cast<uint32_t>(keys.size()),
            .batch = batch != 0 ? batch : engine.BatchLimit(operation, keys.front()->set()),
            .callers = plan_.callers,
            .cache = cache};
        if (figure.callers == 0) {
          figure.callers = batch == 1 ? 1 : engine.concurrency(operation, engine::Priority::kBulk);
        }
        ABSL_ASSIGN_OR_RETURN(const Callers callers,
                              EngineCallers(engine, operation, keys, figure.batch, figure.callers));
        ABSL_ASSIGN_OR_RETURN(figure.measured, Measure(callers, figure.batch, plan_.timing));
        report_.Add(figure);
      }
    }
    return absl::OkStatus();
  }

  const BackendFactory& create_;
  const BenchPlan& plan_;
  BenchReport& report_;
  size_t cache_bytes_ = 0;
  std::unique_ptr<Engine> plain_;
  std::unique_ptr<Engine> cached_;
};

}  // namespace

absl::Status BenchEngine(const BackendFactory& create, const BenchPlan& plan, BenchReport& report) {
  return EngineBench(create, plan, report).Run();
}

absl::Status BenchOpenSsl(int threads, const BenchPlan& plan, BenchReport& report) {
  for (const ParameterSet* set : plan.sets) {
    for (const Operation operation : plan.operations) {
      Figure figure{.backend = "openssl",
                    .device = absl::StrCat("OpenSSL ", OpenSSL_version(OPENSSL_VERSION_STRING)),
                    .set = set,
                    .operation = operation,
                    .callers = threads};
      ABSL_ASSIGN_OR_RETURN(const Callers callers, OpenSslCallers(*set, operation, threads));
      ABSL_ASSIGN_OR_RETURN(figure.measured, Measure(callers, 1, plan.timing));
      report.Add(figure);
    }
  }
  return absl::OkStatus();
}

}  // namespace canopy::loadtest
