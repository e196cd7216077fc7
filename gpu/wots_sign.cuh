// WOTS_Sign: on each layer, the one-time signature of the root below.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/chain_order.cuh"
#include "gpu/pass.cuh"
#include "slhdsa/wots.h"

namespace canopy::gpu {

inline constexpr uint32_t kMaxLayers =
    std::ranges::max(slhdsa::kParameterSets, {}, &slhdsa::Shape::d).d;

// A block takes work.wots_layers layers of one signature. Where TreeChains kept the chains, it
// picks from them and wipes them. On cached layers it runs each chain up to its digit.
template <typename Hash, int kRegisters>
__global__ void __maxnreg__(kRegisters) WotsSign(const __grid_constant__ Work work) {
  constexpr uint32_t kN = Hash::kN;
  constexpr uint32_t kLen = slhdsa::WotsChains(kN);
  __shared__ typename Hash::Words messages[kMaxLayers];
  __shared__ ChainOrder<kMaxLayers * kLen> order;
  const Pass pass(work);
  const uint32_t groups = (work.shape.d + work.wots_layers - 1) / work.wots_layers;
  const uint32_t item = blockIdx.x / groups;
  const auto& job = pass.job<engine::SignJob>(item);
  const uint32_t begin = blockIdx.x % groups * work.wots_layers;
  const uint32_t end = min(begin + work.wots_layers, work.shape.d);
  const uint32_t kept_layers = work.keep_cached_chains ? end : pass.BuiltLayers(job);
  const uint32_t computed = work.keep_chains ? min(max(kept_layers, begin), end) : begin;
  const uint32_t thread = pass.BlockThread();

  if (begin + thread < end) messages[begin + thread] = pass.messages<kN>(item).Load(begin + thread);
  __syncthreads();
  const auto digit = [&](uint32_t layer, uint32_t chain) {
    return slhdsa::WotsDigit<kN>(messages[layer].data(), chain);
  };
  const Nodes<kN> signature = pass.signature<kN>(item);

  for (uint32_t i = begin * kLen + thread; i < computed * kLen; i += blockDim.x) {
    const uint32_t layer = i / kLen;
    const uint32_t chain = i % kLen;
    const Nodes<kN> kept = pass.kept<kN>(item * work.built + layer) + chain;
    signature.Store(work.shape.wots_node(layer) + chain, kept.Load(digit(layer, chain) * kLen));
    for (uint32_t position = 0; position < slhdsa::kW; ++position) kept.nodes[position * kLen] = {};
  }
  if (computed == end) return;

  const auto hash = pass.MakeHash<Hash>(job.key);
  order.ForEach(
      thread, (end - computed) * kLen, work.sort_chains,
      [&](uint32_t i) { return digit(computed + i / kLen, i % kLen); },
      [&](uint32_t i, uint32_t steps) {
        const uint32_t layer = computed + i / kLen;
        const auto value = slhdsa::SecretChain(hash, pass.SigningLeaf(job.position, layer),
                                               i % kLen, hash.Pack(WordsOf<kN>(job.key.secret)),
                                               steps, [](uint32_t, const typename Hash::Node&) {});
        signature.Store(work.shape.wots_node(layer) + i % kLen, hash.Unpack(value));
      });
}

}  // namespace canopy::gpu
