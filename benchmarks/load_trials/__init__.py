"""The trials of `load.py`. Each starts its own server on loopback, and yields table rows."""
