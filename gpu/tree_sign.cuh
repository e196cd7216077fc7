// TREE_Sign: the leaves of XMSS trees, for signatures, the cache and new keys. ReduceTrees then
// takes them to their roots.
#pragma once

#include <cstdint>

#include "gpu/pass.cuh"
#include "slhdsa/wots.h"

namespace canopy::gpu {

// Runs every WOTS+ chain of every leaf to its end; most of a signature's time is spent here.
// work.lanes_per_leaf threads share a leaf's chains.
template <typename Hash, int kRegisters>
__global__ void __maxnreg__(kRegisters) TreeChains(const __grid_constant__ Work work) {
  constexpr uint32_t kN = Hash::kN;
  constexpr uint32_t kLen = slhdsa::WotsChains(kN);
  const Pass pass(work);
  const uint32_t all_leaves = work.count * work.built << work.shape.hp;
  const uint32_t slot = pass.GridThread() / work.lanes_per_leaf;
  const uint32_t tree = min(slot, all_leaves - 1) >> work.shape.hp;
  const BuiltTree built = pass.Built(tree);
  Address leaf = built.signing_leaf;
  leaf.key_pair = slot & (work.shape.leaves() - 1);
  const bool signs = work.keep_chains && leaf.key_pair == built.signing_leaf.key_pair;
  const bool live = slot < all_leaves && (built.wanted || (signs && work.keep_cached_chains));
  if (__any_sync(kWholeWarp, live) == 0) return;

  const auto hash = pass.MakeHash<Hash>(*built.key);
  SLH_ROLLED
  for (uint32_t first = 0; first < kLen; first += work.lanes_per_leaf) {
    const uint32_t chain = first + pass.GridThread() % work.lanes_per_leaf;
    const bool stores = live && chain < kLen;
    const bool warp_keeps = __any_sync(kWholeWarp, stores && signs) != 0;
    const Nodes<kN> kept = pass.kept<kN>(tree) + chain;
    const auto end = slhdsa::SecretChain(hash, leaf, chain,
                                         hash.Pack(WordsOf<kN>(built.key->secret)), slhdsa::kW - 1,
                                         [&](uint32_t position, const typename Hash::Node& value) {
                                           if (!warp_keeps) return;
                                           const auto words = hash.Unpack(value);
                                           if (stores && signs) kept.Store(position * kLen, words);
                                         });
    const auto words = hash.Unpack(end);
    if (stores) {
      const Column ends = pass.ends(tree, leaf.key_pair);
      slhdsa::Unroll<Hash::kWords>([&](auto i) { ends.Store(chain * Hash::kWords + i, words[i]); });
    }
  }
}

// Hashes the ends of each leaf's chains into the leaf, a thread a leaf.
template <typename Hash, int kRegisters>
__global__ void __maxnreg__(kRegisters) TreeLeaves(const __grid_constant__ Work work) {
  constexpr uint32_t kN = Hash::kN;
  const Pass pass(work);
  const uint32_t tree = pass.GridThread() >> work.shape.hp;
  if (tree >= work.count * work.built) return;
  const BuiltTree built = pass.Built(tree);
  if (!built.wanted) return;

  Address leaf = built.signing_leaf;
  leaf.key_pair = pass.GridThread() & (work.shape.leaves() - 1);
  const auto hash = pass.MakeHash<Hash>(*built.key);
  const Column ends = pass.ends(tree, leaf.key_pair);
  const auto key = slhdsa::WotsPublicKey(hash, leaf, [&](uint32_t i) { return ends.Load(i); });
  pass.leaves<kN>(tree).Store(leaf.key_pair, hash.Unpack(key));
}

}  // namespace canopy::gpu
