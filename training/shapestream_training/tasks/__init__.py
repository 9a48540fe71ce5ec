"""The data, loss and validation of each network type."""
