"""The gRPC interface. `v1/landmarks.proto` is its reference; `make stubs` writes the rest."""
