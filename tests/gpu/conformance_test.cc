#include "tests/support/conformance.h"

#include "gpu/gpu_backend.h"

namespace canopy::test {
namespace {

const BackendUnderTest kGpu = {"Gpu", [] { return gpu::CreateBackend(); }, size_t{64} << 20};

INSTANTIATE_TEST_SUITE_P(Gpu, BackendConformance, testing::Values(kGpu),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, InputConformance, testing::Values(kGpu),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace canopy::test
