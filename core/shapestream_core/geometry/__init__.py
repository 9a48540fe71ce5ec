"""ROIs, coordinate transforms, head pose and error metrics."""
