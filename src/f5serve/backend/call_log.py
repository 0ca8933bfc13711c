"""What the log says of how a call ended. A caller can cause log lines at will, so their rate is bounded."""

import logging
import re
import traceback

from f5serve.core.errors import BusyError, InputError, UnavailableError, cause_of
from f5serve.core.logs import WELL_FORMED_ID, Throttle, fields

REFUSALS = (BusyError.cause, UnavailableError.cause)


def _throttled(name: str) -> logging.Logger:
    logger = logging.getLogger(f"{__name__}.{name}")
    logger.addFilter(Throttle())
    return logger


_inputs, _refusals, _failures = map(_throttled, ("inputs", "refusals", "failures"))


def request_id(*offered: object) -> str | None:
    """The first that is safe to write in a log."""
    return next((each for each in offered if isinstance(each, str) and re.fullmatch(WELL_FORMED_ID, each)), None)


def note(error: BaseException, **named: object) -> None:
    """Only a refusal for want of room is written with its message. Any other may quote the request."""
    cause = cause_of(error)
    if isinstance(error, InputError):
        _inputs.info("A call was refused", extra=fields(**named, cause=cause))
    elif cause in REFUSALS:
        _refusals.warning("A call was refused", extra=fields(**named, cause=cause, reason=str(error)))
    else:
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in frames]
        details = fields(**named, cause=cause, error=type(error).__name__, stack=" ".join(places) or None)
        _failures.error("A call failed", extra=details)
