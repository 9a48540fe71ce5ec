"""Multi-object tracking: association, motion, appearance and smoothing."""
