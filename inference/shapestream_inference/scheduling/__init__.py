"""Cooperative scheduling: requests are coroutines, and their operations run in bounded batches."""
