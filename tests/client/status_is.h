// Matchers for a StatusOr. Abseil's own do not link against the prebuilt library.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "gmock/gmock.h"

namespace canopy::client {

inline auto StatusIs(absl::StatusCode code, const std::string& words = "") {
  return testing::ResultOf(
      [](const auto& result) { return result.status(); },
      testing::AllOf(testing::Property(&absl::Status::code, code),
                     testing::Property(&absl::Status::message, testing::HasSubstr(words))));
}

inline auto IsOk() { return StatusIs(absl::StatusCode::kOk); }

}  // namespace canopy::client
