"""Admission control, and the dispatch of inference work from the event loop."""
