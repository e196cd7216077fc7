cmake_minimum_required(VERSION 3.28)
set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "GPU architectures to compile for")
project(Canopy VERSION 0.1.0 LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_CXX_FLAGS_RELEASE -O2)
# The Quick type is for editing: it compiles in half the time, and only the hashes are optimised.
set(CMAKE_CXX_FLAGS_QUICK -O0)

# The prebuilt Abseil links only with NDEBUG, whatever the build type.
add_compile_definitions(NDEBUG)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror;-Wno-missing-field-initializers>")
add_link_options(LINKER:--as-needed)
include_directories("${PROJECT_SOURCE_DIR}")

find_package(Threads REQUIRED)
find_package(OpenSSL 3.5 REQUIRED)
foreach(package absl Protobuf gRPC spdlog prometheus-cpp CLI11 nlohmann_json yaml-cpp GTest)
  find_package(${package} CONFIG REQUIRED)
endforeach()

enable_testing()
foreach(folder proto slhdsa engine cpu gpu server client loadtest)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(tests EXCLUDE_FROM_ALL)
