#include "gpu/policy.h"

namespace canopy::gpu {

Policy DefaultPolicy(const Card& card, const slhdsa::ParameterSet& set) {
  Policy policy;
  policy.fors_threads = card.threads_per_multiprocessor / 4;
  if (set.family == slhdsa::HashFamily::kShake) policy.tree_block = policy.fors_block = 128;
  return policy;
}

}  // namespace canopy::gpu
