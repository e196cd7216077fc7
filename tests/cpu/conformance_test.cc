#include "tests/support/conformance.h"

#include "cpu/cpu_backend.h"

namespace canopy::test {
namespace {

BackendUnderTest On(const char* name, std::optional<cpu::Simd> simd) {
  return {name, [simd] { return cpu::CreateBackend({.simd = simd}); }, size_t{16} * 1024};
}

INSTANTIATE_TEST_SUITE_P(Cpu, BackendConformance,
                         testing::Values(On("Avx512", cpu::Simd::kAvx512),
                                         On("Avx2", cpu::Simd::kAvx2),
                                         On("Baseline", cpu::Simd::kBaseline)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cpu, InputConformance, testing::Values(On("Widest", std::nullopt)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace canopy::test
