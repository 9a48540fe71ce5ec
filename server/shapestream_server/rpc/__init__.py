"""The gRPC service: authentication, validation and message conversion."""
