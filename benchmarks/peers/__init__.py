"""The comparison with MediaPipe and dlib, which run in their own Python environments."""
