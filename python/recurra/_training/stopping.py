"""Signals that ask a run to end, put off until that loses nothing."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequest:
    """A signal's handler."""

    def __init__(self) -> None:
        self.signal: int | None = None
        """The first that came."""
        self.is_harmless: Callable[[], bool] | None = None
        """While it is set, a signal raises KeyboardInterrupt if this says that it may, and a second
        Ctrl-C does so in any case."""

    def __call__(self, number: int, _: object) -> None:
        insists = self.signal is not None and number == signal.SIGINT
        self.signal = self.signal or number
        if self.is_harmless is not None and (insists or self.is_harmless()):
            self.is_harmless = None
            raise KeyboardInterrupt


@contextlib.contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Takes over those that would raise KeyboardInterrupt. Nested uses share one request."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in ENDING_SIGNALS if is_main}
    request = next((h for h in handlers.values() if isinstance(h, StopRequest)), StopRequest())
    taken = [number for number, old in handlers.items() if old is signal.default_int_handler]
    outer = request.is_harmless
    try:
        for number in taken:
            signal.signal(number, request)
        yield request
    finally:
        request.is_harmless = outer
        for number in taken:
            signal.signal(number, signal.default_int_handler)
