#include "loadtest/bench/report.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "loadtest/bench/reference.h"

namespace canopy::loadtest {
namespace {

std::string_view NameOf(engine::Operation operation) {
  if (operation == engine::Operation::kSign) return "sign";
  return operation == engine::Operation::kVerify ? "verify" : "keygen";
}

constexpr std::string_view kRow = "%-11s %-9s %6s %5s %5s %6s %7s %12s %6s %10s %7s %7s %8s%s\n";

}  // namespace

void BenchReport::Add(const Figure& figure) {
  if (json_) {
    PrintJson(figure);
  } else {
    PrintRow(figure);
  }
  out_.flush();
  if (figure.backend == "openssl") {
    openssl_[{figure.set->index(), figure.operation}] = figure.measured;
  }
}

std::optional<double> BenchReport::PeerRatio(const Figure& figure) const {
  if (figure.backend != "cpu") return RatioToPeer(figure);
  const auto openssl = openssl_.find({figure.set->index(), figure.operation});
  if (openssl == openssl_.end()) return std::nullopt;
  return figure.lone() ? openssl->second.latency_ms / figure.measured.latency_ms
                       : figure.measured.per_second / openssl->second.per_second;
}

void BenchReport::PrintJson(const Figure& figure) {
  nlohmann::ordered_json line = {{"backend", figure.backend},
                                 {"parameter_set", figure.set->name},
                                 {"operation", NameOf(figure.operation)},
                                 {"passes", figure.passes},
                                 {"cache", figure.cache.has_value()},
                                 {"keys", figure.keys},
                                 {"batch", figure.batch},
                                 {"per_second", figure.measured.per_second},
                                 {"latency_ms", figure.measured.latency_ms},
                                 {"p99_ms", figure.measured.p99_ms},
                                 {"spread", figure.measured.spread},
                                 {"callers", figure.callers},
                                 {"device", figure.device}};
  if (const auto ratio = PeerRatio(figure)) line["peer_ratio"] = *ratio;
  if (const auto ratio = RatioToCeiling(figure)) line["ceiling_ratio"] = *ratio;
  if (figure.cache) {
    line["cache_layers"] = figure.cache->layers;
    line["cache_bytes"] = figure.cache->bytes;
    line["cache_build_seconds"] = figure.cache->build_seconds;
    line["building_p99_ms"] = figure.cache->building_p99_ms;
    line["idle_p99_ms"] = figure.cache->idle_p99_ms;
  }
  if (!figure.without.empty()) line["without"] = figure.without;
  if (figure.joules) line["joules"] = *figure.joules;
  for (const auto& [name, value] : figure.details) line[name] = value;
  out_ << line << '\n';
}

void BenchReport::PrintRow(const Figure& figure) {
  if (std::exchange(device_, figure.device) != figure.device) {
    out_ << '\n' << figure.backend << ": " << device_ << '\n';
    out_ << absl::StrFormat(kRow, "set", "operation", "passes", "cache", "keys", "batch", "callers",
                            "per second", "spread", "latency ms", "peer", "ceiling", "joules", "");
  }
  const std::optional<CacheFigures>& cache = figure.cache;
  if (cache && std::exchange(last_build_seconds_, cache->build_seconds) != cache->build_seconds) {
    out_ << absl::StrFormat(
        "  cache: %d of %d layers, %.2f MiB, built in %.1f s; lone p99 %.3f ms meanwhile, %.3f ms "
        "idle\n",
        cache->layers, figure.set->d, static_cast<double>(cache->bytes) / (1 << 20),
        cache->build_seconds, cache->building_p99_ms, cache->idle_p99_ms);
  }
  const Measurement& measured = figure.measured;
  const std::optional<double> peer = PeerRatio(figure);
  const std::optional<double> ceiling = RatioToCeiling(figure);
  out_ << absl::StrFormat(
      kRow, figure.set->short_name(), NameOf(figure.operation), std::to_string(figure.passes),
      cache ? "yes" : "no", std::to_string(figure.keys), std::to_string(figure.batch),
      std::to_string(figure.callers),
      absl::StrFormat("%.*f", measured.per_second < 100 ? 2 : 0, measured.per_second),
      absl::StrFormat("%.1f%%", 100 * measured.spread),
      absl::StrFormat("%.3f", measured.latency_ms), peer ? absl::StrFormat("%.2fx", *peer) : "-",
      ceiling ? absl::StrFormat("%.1f%%", 100 * *ceiling) : "-",
      figure.joules ? absl::StrFormat("%.2g", *figure.joules) : "-",
      figure.without.empty() ? "" : absl::StrFormat("  without %s", figure.without));
  for (const auto& [name, value] : figure.details) {
    out_ << absl::StrFormat("  %s: %.*f\n", name, value < 1000 ? 1 : 0, value);
  }
}

}  // namespace canopy::loadtest
