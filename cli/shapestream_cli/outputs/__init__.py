"""Output files: their names, their formats, and writing them without losing earlier results."""
