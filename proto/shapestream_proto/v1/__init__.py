"""Package `shapestream.v1`."""
