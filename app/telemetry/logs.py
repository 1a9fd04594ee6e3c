"""One JSON object a line on standard error. Tensors, parameters and keys are never logged."""

import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

import orjson

_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}
_logger = logging.getLogger("poolserve")


def log(level: str, event: str, **fields: Any) -> None:
    """Write one line. It makes no `logging` record, which would cost as much as the rest of a small request."""
    if _logger.isEnabledFor(_LEVELS[level]):
        sys.stderr.write(_line(level, event, fields) + "\n")


def _line(level: str, event: str, fields: dict[str, Any]) -> str:
    return orjson.dumps({"time": datetime.now(UTC), "level": level, "event": event, **fields}).decode()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return _line(record.levelname.lower(), record.getMessage(), fields)


def capture_python_output() -> None:
    """Send warnings and uncaught errors to the log. Python would print them as plain text."""

    def log_error(failure: Any) -> None:
        _logger.error("an error was not caught", exc_info=failure.exc_value)

    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = log_error


def configuration(level: str) -> dict[str, Any]:
    """Return the settings for `logging.config.dictConfig`. Other libraries speak only from warnings up."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "ERROR" if level == "error" else "WARNING"},
        # python-multipart's warnings quote what a client sent.
        "loggers": {"poolserve": {"level": level.upper()}, "python_multipart": {"level": "CRITICAL"}},
    }
