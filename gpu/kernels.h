// The compiled kernels, as the host names them.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/work.h"
#include "slhdsa/parameter_set.h"

namespace canopy::gpu {

using Kernel = void (*)(Work);

inline constexpr uint32_t kMaxReleaseBlock = 1024;

// Those of one hash family and node size. A pair is the native one, then the PTX one.
struct Kernels {
  std::array<Kernel, 2> tree_chains;
  std::array<Kernel, 2> fors_leaves;
  std::array<Kernel, 2> wots_sign;
  Kernel tree_leaves;
  Kernel reduce_trees;
  Kernel fors_key;
  Kernel verify;

  std::array<Kernel, 10> all() const {
    return {tree_chains[0], tree_chains[1], fors_leaves[0], fors_leaves[1], wots_sign[0],
            wots_sign[1],   tree_leaves,    reduce_trees,   fors_key,       verify};
  }
};

Kernels Sha2Kernels(uint32_t n);
Kernels ShakeKernels(uint32_t n);
Kernel UploadKernel();
Kernel ReleaseKernel();

inline Kernels KernelsFor(const slhdsa::ParameterSet& set) {
  return set.family == slhdsa::HashFamily::kSha2 ? Sha2Kernels(set.n) : ShakeKernels(set.n);
}

}  // namespace canopy::gpu
