"""Image decoding, regions and crop resampling."""
