"""Multi-step jobs behind the commands."""
