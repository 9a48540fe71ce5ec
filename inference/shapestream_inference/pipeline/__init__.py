"""Detection, landmark prediction and per-face signals."""
