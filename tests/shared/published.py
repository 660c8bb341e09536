"""The published models and data, in the folder that RECURRA_SHARED names."""

import json
import os
from pathlib import Path

import numpy as np

_FOLDER = Path(os.environ["RECURRA_SHARED"]).resolve()
DATA = _FOLDER / "data"
MODELS = json.loads((_FOLDER / "models" / "models.json").read_text())


def path_of(name):
    return str(_FOLDER / "models" / f"{name}.onnx")


def load(name):
    """A model's path, and its feeds."""
    with np.load(_FOLDER / "models" / f"{name}.inputs.npz") as feeds:
        return path_of(name), dict(feeds)
