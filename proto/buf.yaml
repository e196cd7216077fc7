version: v2
lint:
  # gRPC and Cloud KMS fix the names in their own protocols.
  ignore:
    - google
    - grpc
