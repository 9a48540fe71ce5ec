"""The fused backend: graphs with one uint8 input and one packed output, at fixed batch sizes."""
