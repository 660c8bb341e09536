"""Recurra inside PyTorch's own training loop: its recurrent layers, and `scan` for other cells."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("recurra.nn needs PyTorch. Run: pip install torch", name="torch")

from recurra.nn._convert import convert, revert
from recurra.nn._layers import GRU, LSTM, RNN
from recurra.nn._scan import scan

__all__ = ["GRU", "LSTM", "RNN", "convert", "revert", "scan"]
