// Empty: clang's CUDA wrapper includes this cuRAND header, which Canopy does not use or install.
