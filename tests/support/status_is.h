// Stands in for absl_testing::StatusIs, whose code the prebuilt Abseil does not export.
#pragma once

#include <gmock/gmock.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace canopy::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& value) {
  return value.status();
}

// Matches a Status or StatusOr by its code and its message.
auto StatusIs(auto code, const auto& message) {
  return ::testing::ResultOf(
      "status", [](const auto& value) { return StatusOf(value); },
      ::testing::AllOf(::testing::Property(&absl::Status::code, code),
                       ::testing::Property(&absl::Status::message, message)));
}
inline auto StatusIs(absl::StatusCode code) { return StatusIs(code, ::testing::_); }

}  // namespace canopy::test
