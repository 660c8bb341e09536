"""ONNX Runtime's profile: a file of events in Chrome's trace format."""

from __future__ import annotations

import datetime
import json
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recurra import _core
from recurra.ort._devices import CPU_PROVIDER

_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def _add(self, category: str, name: str, start: float, duration: float, **facts: Any) -> None:
        self._events.append(
            {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
            | {"dur": duration, "ts": start, "ph": "X", "name": name, "args": facts}
        )

    def record(self, engine: _core.Session, feeds: Mapping[str, Any]) -> None:
        """Times each step of one more call with these feeds."""
        if len(self._events) >= _MOST_EVENTS:
            return
        start = now = (time.time_ns() - self.start_ns) / 1e3
        for index, (op, node, _, _, seconds) in enumerate(engine.profile(feeds)):
            name = f"{node or f'{op}_{index}'}_kernel_time"
            self._add("Node", name, now, seconds * 1e6, op_name=op, provider=CPU_PROVIDER)
            now += seconds * 1e6
        self._add("Session", "model_run", start, now - start)

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
