"""Keeps the libraries of key services from logging for keyhaul: they log responses, and so data keys."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

_LIBRARIES = ("azure.", "botocore.", "google.auth.", "google.oauth2.", "msal.", "urllib3.")


class _Withholding:
    """A program that imports keyhaul may use those libraries too, so their loggers are left as they are.

    It goes by the stack and stays in place, because a call that was given up may still get its answer.
    """

    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *arguments: Any, **named: Any) -> logging.LogRecord:
        record = self._make(*arguments, **named)
        if f"{record.name}.".startswith(_LIBRARIES) and _is_for_keyhaul():
            record.msg, record.args, record.exc_info = "", (), None
            record.levelno = logging.NOTSET - 1  # below every handler's level
        return record


def _is_for_keyhaul() -> bool:
    frame = inspect.currentframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("keyhaul.") and module != __name__:
            return True
        frame = frame.f_back
    return False


def quieten_libraries() -> None:
    if not isinstance(make := logging.getLogRecordFactory(), _Withholding):
        logging.setLogRecordFactory(_Withholding(make))
