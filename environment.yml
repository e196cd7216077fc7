# What `make` needs to build Canopy. It is installed into .toolchain/build, with no root.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc=13.0
  - cuda-cudart-dev=13.0
  - cuda-cuobjdump=13.0
  - gxx_linux-64=14.4
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - pkg-config=0.29
  - patchelf=0.19
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - spdlog=1.17
  - prometheus-cpp=1.3
  - openssl=3.6
  - libevent=2.1
  - cli11=2.7
  - nlohmann_json=3.12
  - yaml-cpp=0.8
  - zlib=1.3
  - gtest=1.17
  - gmock=1.17
  - python=3.12
  - pip
