"""The model manifest and the keypoint schema."""
