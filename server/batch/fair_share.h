// Divides one limit between callers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

namespace canopy::server {

// Anyone may take more until three quarters of the limit are in use. The last quarter is for those
// who hold less than an equal share, so a newcomer always finds room. The total passes the limit by
// at most what was taken last. Not thread-safe.
class FairShare {
 public:
  explicit FairShare(int64_t limit) : limit_(limit), open_(limit - limit / 4) {}

  bool HasRoom(std::string_view caller) const;
  // OK if it has room. Otherwise RESOURCE_EXHAUSTED if the caller is crowding others out, or else
  // UNAVAILABLE. `what` names the thing shared.
  absl::Status Check(std::string_view caller, std::string_view what) const;

  // A negative amount gives some back.
  void Add(std::string_view caller, int64_t amount);

  int64_t held(std::string_view caller) const;
  int64_t total() const { return total_; }
  int64_t limit() const { return limit_; }

 private:
  bool OverShare(std::string_view caller) const;

  int64_t limit_;
  int64_t open_;
  int64_t total_ = 0;
  absl::flat_hash_map<std::string, int64_t> held_;  // No entry is zero.
};

}  // namespace canopy::server
