version: v2
lint:
  # gRPC fixes the names in its own protocols.
  ignore:
    - grpc
