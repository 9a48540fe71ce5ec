"""The networks: a shape network (models A and B) and a detector, which share one backbone class."""
