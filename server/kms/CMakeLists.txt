add_library(canopy_kms STATIC cloud_kms.cc)
target_link_libraries(canopy_kms PUBLIC canopy_service PRIVATE canopy_grpc_protocols absl::crc32c)
