"""The names that only an IPU or Poplar can serve. Each raises an error that says what to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from popart._errors import popart_exception
from recurra import Error

NO_CYCLES = "A CPU has no cycle counter for a model. Time the call with time.perf_counter."
NO_REPORT = "Poplar's reports do not exist. Save the model, and use `recurra bench --profile`."
NO_EXECUTABLE = "There is no executable to store. Save the weights, and compile the model again."


def refusing(
    name: str, remedy: str, kind: type[Error] = popart_exception
) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise kind(f"{name} is not supported. {remedy}")

    return refuse


OpDefinition = getSupportedOperationsDefinition = refusing(
    "An op's definition", "Read docs/operators.md."
)
OutOfMemoryError = refusing("OutOfMemoryError", "Call prepareDevice without it.")


class RefusedMethods:
    """Those of a session."""

    getCycleCount = refusing("getCycleCount", NO_CYCLES)
    getReport = getSummaryReport = getSerializedGraph = refusing("A report", NO_REPORT)
    compileAndExport = saveExecutable = refusing("An executable", NO_EXECUTABLE)
    loadExecutable = saveVariables = refusing("An executable", NO_EXECUTABLE)
    getIr = fromIr = refusing("PopXL's IR", "Use a Builder, and _serializeIr to see what runs.")
    connectStreamToCallback = refusing("connectStreamToCallback", "Use a PyStepIOCallback.")
