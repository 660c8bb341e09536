"""The `--loss` option of `recurra train`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from recurra._cli.text import quote
from recurra._core import Error

LOSS_HELP = (
    "mse (default), l1, huber, quantile, gaussian_nll, cross_entropy, bce, bce_with_logits, ctc or "
    "mean; with options as in huber:delta=0.5. For a sum, one for each output: y=mse, c=0.3*bce."
)

_NAME = "mse|l1|huber|quantile|gaussian_nll|cross_entropy|bce_with_logits|bce|ctc|mean"
# An output's name may hold colons, and that of a variance may too.
_LOSS = re.compile(
    rf"(?:(?!(?:{_NAME}):[a-z_]+=)(?P<output>[^=]+)=)?(?:(?P<weight>\d*\.?\d+(?:e-?\d+)?)\*)?"
    r"(?P<name>\w+)(?::(?P<options>\w+=.+))?"
)


def _value(name: str, text: str) -> Any:
    return text if name in ("variance", "reduction") else ast.literal_eval(text.title())


def _read_loss(text: str) -> tuple[str | None, float | None, str, dict[str, Any]]:
    """Its output, weight, name and options."""
    try:
        if (found := _LOSS.fullmatch(text.strip())) is None:
            raise ValueError
        listed = re.split(r",(?![^[]*\])", found["options"]) if found["options"] else []
        pairs = [map(str.strip, option.split("=")) for option in listed]
        options = {name: _value(name, value) for name, value in pairs}
    except (ValueError, SyntaxError):
        raise Error(
            f"--loss is {quote(text)}. Give [OUTPUT=][WEIGHT*]NAME[:OPTION=VALUE,...], as in "
            "'huber:delta=0.5' or 'y=0.3*quantile:quantiles=[0.1,0.9]'."
        ) from None
    weight = None if found["weight"] is None else float(found["weight"])
    return found["output"], weight, found["name"], options


def loss_arguments(texts: Sequence[str]) -> dict[str, Any]:
    """A Trainer's keywords."""
    losses = [_read_loss(text) for text in texts]
    if not losses:
        return {}
    output, weight, name, options = losses[0]
    if len(losses) == 1 and weight is None:
        return {"loss": name, "loss_options": options, "output": output}
    by_output = {output: rest for output, *rest in losses if output is not None}
    if len(by_output) < len(losses):
        raise Error("a sum of losses needs another output for each. Give each as OUTPUT=NAME.")
    return {
        "loss": {output: name for output, (_, name, _) in by_output.items()},
        "loss_options": {output: options for output, (_, _, options) in by_output.items()},
        "loss_weights": {output: w for output, (w, _, _) in by_output.items() if w is not None},
    }
