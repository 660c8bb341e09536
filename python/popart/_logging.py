"""PopART's logger, which programs set up though the engine writes no log."""

from __future__ import annotations

import logging


class Logger:
    """A standard logger that takes PopART's names for levels, such as "TRACE" and "OFF"."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self.debug, self.info = self._logger.debug, self._logger.info
        self.warn, self.error = self._logger.warning, self._logger.error
        self.critical = self._logger.critical
        self.warning = self.warn

    def setLevel(self, level: str | int) -> None:
        if isinstance(level, int):
            level = ("TRACE", "DEBUG", "INFO", "WARN", "ERR", "OFF")[min(level, 5)]
        own: dict[str, int | str] = {"TRACE": "DEBUG", "ERR": "ERROR", "OFF": logging.CRITICAL + 1}
        self._logger.setLevel(own.get(level.upper(), level.upper()))


def getLogger(name: str = "all") -> Logger:
    return Logger("popart" if name == "all" else f"popart.{name}")
