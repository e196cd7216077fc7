# What `make lint` adds, in .toolchain/lint.
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang-22=22.1
  - buf=1.66
  - ruff=0.16
