# What `make` needs to build Canopy. It is installed into .toolchain/build, with no root.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cuobjdump
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - ccache
  - pkg-config
  - libgrpc=1.83
  - spdlog
  - prometheus-cpp
  - openssl>=3.5
  - cli11
  - nlohmann_json
  - yaml-cpp
  - zlib
  - gtest
  - gmock
  - patchelf
  - python=3.12
  - pip
