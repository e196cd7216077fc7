// Verification (FIPS 205, Algorithm 20, from line 14).
#pragma once

#include <cstdint>

#include "gpu/chain_order.cuh"
#include "gpu/pass.cuh"
#include "slhdsa/tree.h"
#include "slhdsa/wots.h"

namespace canopy::gpu {

// A block takes work.verify_group signatures up the hypertree together. On each layer all its
// threads finish the chains, and then one thread a signature goes from their ends to the root.
// Roots and chain ends overwrite, in the device's copy of the signature, the values they came from.
template <typename Hash, int kRegisters>
__global__ void __maxnreg__(kRegisters) Verify(const __grid_constant__ Work work) {
  constexpr uint32_t kN = Hash::kN;
  constexpr uint32_t kLen = slhdsa::WotsChains(kN);
  __shared__ typename Hash::Words messages[kMaxVerifyGroup];
  __shared__ ChainOrder<kMaxVerifyGroup * kLen> order;
  const slhdsa::Shape& shape = work.shape;
  const Pass pass(work, 0);
  const uint32_t first = blockIdx.x * work.verify_group;
  const uint32_t count = min(work.verify_group, work.count - first);
  const uint32_t thread = pass.BlockThread();
  const engine::VerifyJob* jobs = &pass.job<engine::VerifyJob>(first);

  // Algorithm 17 (fors_pkFromSig).
  for (uint32_t i = thread; i < count * shape.k; i += blockDim.x) {
    const engine::VerifyJob& job = jobs[i / shape.k];
    const auto hash = pass.MakeHash<Hash>(job.key);
    const Address key = pass.SigningLeaf(job.position, 0);
    const uint32_t index = slhdsa::ForsIndex(shape, job.position.md.data(), i % shape.k);
    const Nodes<kN> tree = pass.signature<kN>(first + i / shape.k) + shape.fors_node(i % shape.k);
    const auto leaf = hash.Unpack(slhdsa::ForsLeaf(hash, key, index, hash.Pack(tree.Load(0))));
    tree.Store(0, slhdsa::RootFromPath(hash, slhdsa::ForsAddress(key), index, shape.a, leaf,
                                       [&](uint32_t z) { return tree.Load(1 + z); }));
  }
  __syncthreads();
  if (thread < count) {
    const auto hash = pass.MakeHash<Hash>(jobs[thread].key);
    const Nodes<kN> roots = pass.signature<kN>(first + thread) + shape.fors_node(0);
    messages[thread] =
        hash.Unpack(slhdsa::ForsPublicKey(hash, pass.SigningLeaf(jobs[thread].position, 0), shape.k,
                                          [&](uint32_t i) { return roots.Word(i, shape.a + 1); }));
  }

  // Algorithm 13 (ht_verify), over Algorithms 8 and 11.
  SLH_ROLLED
  for (uint32_t layer = 0; layer < shape.d; ++layer) {
    constexpr uint32_t kLast = slhdsa::kW - 1;
    order.ForEach(
        thread, count * kLen, work.sort_chains,
        [&](uint32_t i) {
          return kLast - slhdsa::WotsDigit<kN>(messages[i / kLen].data(), i % kLen);
        },
        [&](uint32_t i, uint32_t steps) {
          const engine::VerifyJob& job = jobs[i / kLen];
          const auto hash = pass.MakeHash<Hash>(job.key);
          const Nodes<kN> values = pass.signature<kN>(first + i / kLen) + shape.wots_node(layer);
          const auto end = slhdsa::Chain(
              hash, slhdsa::ChainAddress(pass.SigningLeaf(job.position, layer), i % kLen),
              hash.Pack(values.Load(i % kLen)), kLast - steps, kLast,
              [](uint32_t, const typename Hash::Node&) {});
          values.Store(i % kLen, hash.Unpack(end));
        });
    __syncthreads();
    if (thread < count) {
      const auto hash = pass.MakeHash<Hash>(jobs[thread].key);
      const Address key = pass.SigningLeaf(jobs[thread].position, layer);
      const Nodes<kN> ends = pass.signature<kN>(first + thread) + shape.wots_node(layer);
      const auto leaf = slhdsa::WotsPublicKey(hash, key, [&](uint32_t i) { return ends.Word(i); });
      messages[thread] =
          slhdsa::RootFromPath(hash, slhdsa::XmssAddress(key), key.key_pair, shape.hp,
                               hash.Unpack(leaf), [&](uint32_t z) { return ends.Load(kLen + z); });
    }
  }

  if (thread < count) {
    uint32_t difference = 0;
    slhdsa::Unroll<Hash::kWords>(
        [&](auto i) { difference |= messages[thread][i] ^ jobs[thread].key.root.words[i]; });
    work.receipts[first + thread] = {
        .stamp = jobs[thread].stamp,
        .checksum = 0,
        .verdict = difference == 0 ? engine::Verdict::kGood : engine::Verdict::kInvalid};
  }
}

}  // namespace canopy::gpu
