"""From the data sets on disk to augmented batches."""
