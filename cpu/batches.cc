#include "cpu/batches.h"

#include <algorithm>

#include "engine/release.h"

namespace canopy::cpu {

engine::Receipt Settle(const Outcome& first, const Outcome& last, uint32_t* out) {
  using engine::Verdict;
  engine::Receipt receipt{
      .stamp = first.stamp == last.stamp ? first.stamp : 0,
      .verdict = first.verdict == Verdict::kGood ? last.verdict : first.verdict};
  if (receipt.verdict != Verdict::kGood) return receipt;
  if (receipt.stamp == 0 || !std::ranges::equal(first.output, last.output)) {
    receipt.verdict = Verdict::kMismatch;
    return receipt;
  }
  std::ranges::copy(first.output, out);
  receipt.checksum = engine::Checksum(
      {reinterpret_cast<const uint8_t*>(last.output.data()), last.output.size_bytes()});
  return receipt;
}

}  // namespace canopy::cpu
