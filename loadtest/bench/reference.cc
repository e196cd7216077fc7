#include "loadtest/bench/reference.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/match.h"
#include "engine/work_model.h"

namespace canopy::loadtest {
namespace {

using engine::Operation;

// The better of CUSPX and of Kim, Choi and Seo's signer, on an H100 80GB HBM3. Zero: not run.
struct Peer {
  std::string_view set;
  double signatures_per_second;
  double one_signature_ms;
  double verifications_per_second;
  double keys_per_second;
};
constexpr std::array<Peer, 8> kPeers = {{
    {"SHA2-128f", 101'216, 0.204, 748'000, 2'690'000},
    {"SHA2-192f", 43'051, 0.308},
    {"SHA2-256f", 19'234, 0.745},
    {"SHA2-128s", 5'337, 0.599, 1'947'000, 37'200},
    {"SHA2-192s", 2'054, 1.23},
    {"SHA2-256s", 1'316, 1.88},
    {"SHAKE-128f", 23'688, 0.688},
    {"SHAKE-128s", 1'393, 1.60},
}};

// The same card's rates in loops of nothing but hashing, and of copying from the host.
constexpr engine::HashRates H100Rates(uint32_t n) {
  constexpr std::array<double, 3> kSha256 = {17.17e9, 16.82e9, 16.59e9};
  return {.sha256 = kSha256[n / 8 - 2], .sha512 = 4.80e9, .keccak = 3.88e9};
}
constexpr double kCopyBytesPerSecond = 53e9;

bool OnH100(const Figure& figure) { return absl::StrContains(figure.device, "H100"); }

}  // namespace

std::optional<double> RatioToPeer(const Figure& figure) {
  const auto* peer = std::ranges::find(kPeers, figure.set->short_name(), &Peer::set);
  if (!OnH100(figure) || peer == kPeers.end()) return std::nullopt;
  if (figure.operation == Operation::kSign) {
    return figure.lone() ? peer->one_signature_ms / figure.measured.latency_ms
                         : figure.measured.per_second / peer->signatures_per_second;
  }
  const double rate = figure.operation == Operation::kVerify ? peer->verifications_per_second
                                                             : peer->keys_per_second;
  if (rate == 0 || figure.lone()) return std::nullopt;
  return figure.measured.per_second / rate;
}

std::optional<double> RatioToCeiling(const Figure& figure) {
  if (!OnH100(figure) || figure.lone()) return std::nullopt;
  const engine::WorkModel model(*figure.set, H100Rates(figure.set->n));
  double seconds = figure.cache ? model.Sign(figure.cache->layers) : model.Item(figure.operation);
  if (figure.operation == Operation::kVerify) {
    seconds =
        std::max(seconds, static_cast<double>(figure.set->signature_bytes()) / kCopyBytesPerSecond);
  }
  return figure.measured.per_second * seconds * figure.passes;
}

}  // namespace canopy::loadtest
