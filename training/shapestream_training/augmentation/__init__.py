"""Random geometric and photometric transforms of training samples."""
