// Lets one definition serve the host compiler and nvcc.
#pragma once

// Marks a function that runs on the host and on the GPU. It is always inlined: hashes stay in
// registers only that way, and no copy built for one SIMD width can be linked into another.
#ifdef __CUDACC__
#define SLH_HD __host__ __device__ __forceinline__
#else
#define SLH_HD [[gnu::always_inline]] inline
#endif

// The same for a lambda; it goes after the parameter list.
#define SLH_INLINE __attribute__((always_inline))
