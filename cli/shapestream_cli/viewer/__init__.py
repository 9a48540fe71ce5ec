"""The browser viewer behind `stream_webcam.py`."""
