"""The ways to reach the inference engine: in this process, or on a server over gRPC."""
