"""Log configuration: plain lines or JSON. The log holds no image and no text from a caller."""

import json
import logging
import warnings
from datetime import UTC, datetime

import cv2


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging(as_json: bool) -> None:
    # The decoders' warnings quote the contents of corrupt images. The caller gets an error.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    handler = logging.StreamHandler()
    if as_json:
        handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], format="%(message)s", force=True)
    logging.getLogger("shapestream_server").setLevel(logging.INFO)
