// Prints canopy-bench's figures as they come.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <utility>

#include "loadtest/bench/figure.h"

namespace canopy::loadtest {

// A table, or one JSON object a line. A CPU figure's peer is OpenSSL, if that was added first.
class BenchReport {
 public:
  BenchReport(std::ostream& out, bool json) : out_(out), json_(json) {}

  void Add(const Figure& figure);

 private:
  std::optional<double> PeerRatio(const Figure& figure) const;
  void PrintJson(const Figure& figure);
  void PrintRow(const Figure& figure);

  std::ostream& out_;
  bool json_;
  std::string device_;              // Of the last row.
  double last_build_seconds_ = -1;  // Tells whether a row's cache is the one last described.
  std::map<std::pair<size_t, engine::Operation>, Measurement> openssl_;  // By set and operation.
};

}  // namespace canopy::loadtest
