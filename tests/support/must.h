// Unwraps the results of calls that a test expects to succeed.
#pragma once

#include <source_location>
#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace canopy::test {

// An error ends the test, through an exception that GoogleTest reports.
inline void Must(const absl::Status& status,
                 std::source_location where = std::source_location::current()) {
  if (status.ok()) return;
  throw std::runtime_error(
      absl::StrCat(where.file_name(), ":", where.line(), ": ", status.ToString()));
}

template <typename T>
T Must(absl::StatusOr<T> result, std::source_location where = std::source_location::current()) {
  Must(result.status(), where);
  return *std::move(result);
}

}  // namespace canopy::test
