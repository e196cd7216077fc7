find_package(CUDAToolkit REQUIRED GLOBAL)

# Compiles with the flags that the kernels need, whatever the build type.
function(canopy_kernel_library name)
  add_library(${name} STATIC ${ARGN})
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr -Werror=all-warnings)
  target_link_libraries(${name} PUBLIC CUDA::cudart_static)
endfunction()

canopy_kernel_library(canopy_kernels sha2_kernels.cu shake_kernels.cu transfer.cu)

add_library(canopy_gpu STATIC
  device.cc
  energy.cc
  gpu_backend.cc
  launcher.cc
  plan.cc
  policy.cc
  profile.cc
  rig.cc
  search.cc
  stream.cc
  tuner.cc
)
set_property(SOURCE device.cc PROPERTY COMPILE_DEFINITIONS "CANOPY_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(canopy_gpu PUBLIC canopy_engine
  PRIVATE canopy_common canopy_kernels absl::crc32c absl::inlined_vector absl::str_format nlohmann_json::nlohmann_json)
