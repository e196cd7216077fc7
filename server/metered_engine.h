// An engine as the server uses it: a Runner for each operation, with its metrics and its log.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "engine/engine.h"
#include "server/batch/batcher.h"
#include "server/monitor/metrics.h"

namespace canopy::server {

// Thread-safe. It borrows `metrics`.
class MeteredEngine final : private engine::Observer {
 public:
  // `device` is its label: "cpu", "gpu0".
  static absl::StatusOr<std::unique_ptr<MeteredEngine>> Create(
      std::string device, std::unique_ptr<engine::Backend> backend, engine::Options options,
      Metrics& metrics);
  ~MeteredEngine() override;

  const std::string& device() const { return device_; }
  engine::Engine& engine() const { return *engine_; }
  Runner* signer() const { return signer_.get(); }
  Runner* verifier() const { return verifier_.get(); }

  // Sets the gauges. A set that is `in_use` gets its series, even if they are all zero.
  void Sample(const PerSet<bool>& in_use);

 private:
  class OperationRunner;

  MeteredEngine(std::string device, Metrics& metrics);
  void OnBatch(const engine::BatchReport& report) override;
  void OnFault(std::string_view kind) override;
  void OnFailure(const absl::Status& cause) override;
  // Counts `work` that was done between these times, but never the same moment twice.
  void AddBusyTime(absl::Time start, absl::Time end, absl::Duration work);
  prometheus::Labels SetLabels(const slhdsa::ParameterSet& set) const;

  const std::string device_;
  Metrics& metrics_;
  prometheus::Counter* busy_ = nullptr;
  absl::Mutex mutex_;
  absl::Time busy_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::unique_ptr<Runner> signer_;
  std::unique_ptr<Runner> verifier_;
  std::unique_ptr<engine::Engine> engine_;  // Last, as its threads report here.
};

}  // namespace canopy::server
