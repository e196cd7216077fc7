add_library(canopy_gpu STATIC gpu_backend.cc)
target_link_libraries(canopy_gpu PUBLIC canopy_engine)
