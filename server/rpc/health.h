// gRPC's health service. The stock one would buffer a request of any allowed size from anyone.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/rpc/reactor.h"

namespace canopy::server {

// All services have the server's status, which is SERVING while `alive` says so. Thread-safe.
class HealthService {
 public:
  static constexpr std::string_view kName = "grpc.health.v1.Health";

  HealthService(std::vector<std::string> services, std::function<bool()> alive);

  // Null if the call's method is not one of this service's.
  grpc::ServerGenericBidiReactor* Start(grpc::GenericCallbackServerContext& context);

  // For good.
  void SetNotServing();
  // Also ends every Watch, as one would hold the server's shutdown up.
  void Close();

  Admission& admission() { return admission_; }

 private:
  class HealthCall;

  const std::vector<std::string> services_;
  const std::function<bool()> alive_;
  Admission admission_;
  absl::Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = true;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_set<HealthCall*> waiting_ ABSL_GUARDED_BY(mutex_);  // Watches with no news.
};

}  // namespace canopy::server
