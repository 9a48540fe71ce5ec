"""The work behind `shapestream track`: videos and cameras into tables."""
