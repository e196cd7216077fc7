apiVersion: v2
name: canopy
description: A gRPC service that signs with SLH-DSA (FIPS 205) on GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
