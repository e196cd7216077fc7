# Builds one .proto file, named relative to this folder, with its gRPC stubs as a library.
function(canopy_proto_library name file)
  add_library(${name} STATIC ${file})
  target_link_libraries(${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
  target_include_directories(${name} SYSTEM PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>")
  protobuf_generate(TARGET ${name} IMPORT_DIRS .)
  protobuf_generate(TARGET ${name} IMPORT_DIRS . LANGUAGE grpc
    GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
    PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
endfunction()

canopy_proto_library(canopy_proto canopy/v1/signer.proto)

# canopyd routes calls by their path, so it needs only the messages of these.
add_library(canopy_grpc_protocols STATIC
  google/cloud/kms/v1/kms_subset.proto
  grpc/health/v1/health.proto
  grpc/reflection/v1/reflection.proto
)
target_link_libraries(canopy_grpc_protocols PUBLIC protobuf::libprotobuf)
target_include_directories(canopy_grpc_protocols SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
protobuf_generate(TARGET canopy_grpc_protocols IMPORT_DIRS .)
