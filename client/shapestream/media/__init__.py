"""Image inputs, video sources and video output."""
