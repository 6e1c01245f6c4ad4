"""Keeps a fault in the handling of one object from ending the worker that handles them all."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from webhook.kube.api import ApiError

_QUIET_SECONDS = 60

log = logging.getLogger(__name__)
_logged: dict[tuple[str, str], float] = {}


@contextmanager
def isolated(work: str, subject: str = "") -> Iterator[None]:
    """Logs any exception of the block and goes on. The same work and subject is logged once a minute."""
    try:
        yield
    except Exception as error:
        now = time.monotonic()
        for key in [key for key, at in _logged.items() if at < now - _QUIET_SECONDS]:
            del _logged[key]
        if (work, subject) not in _logged:
            _logged[work, subject] = now
            is_defect = not isinstance(error, ApiError)
            fields = {"subject": subject, "cause": str(error)}
            log.log(
                logging.ERROR if is_defect else logging.WARNING,
                f"{work} failed",
                extra=fields,
                exc_info=is_defect,
            )
