"""Readers for keypoint annotation formats. The entry point is `directory.read_labels`."""
