# Gives the signer this machine's GPUs. It needs the NVIDIA container toolkit.
services:
  signer:
    environment:
      CANOPY_BACKEND: gpu
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
