// Lets one definition serve the host compiler and nvcc.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

// Marks a function that runs on the host and on the GPU. It is always inlined: hashes stay in
// registers only that way, and no copy built for one SIMD width can be linked into another.
#ifdef __CUDACC__
#define SLH_HD __host__ __device__ __forceinline__
#else
#define SLH_HD [[gnu::always_inline]] inline
#endif

// The same for a lambda; it goes after the parameter list.
#define SLH_INLINE __attribute__((always_inline))

// Keeps the next loop rolled, so that the hash in its body is compiled once.
#ifdef __CUDA_ARCH__
#define SLH_ROLLED _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define SLH_ROLLED
#else
#define SLH_ROLLED _Pragma("GCC unroll 1")
#endif

namespace canopy::slhdsa {

// Calls body(0) to body(kCount - 1). The argument is a compile-time constant, so arrays indexed
// by it stay in registers.
template <uint32_t kCount, typename Body>
SLH_HD void Unroll(Body&& body) {
  [&]<uint32_t... kI>(std::integer_sequence<uint32_t, kI...>) SLH_INLINE {
    (body(std::integral_constant<uint32_t, kI>{}), ...);
  }(std::make_integer_sequence<uint32_t, kCount>{});
}

}  // namespace canopy::slhdsa
