"""PyTorch's recurrent layers on Recurra's kernels: swap the class, or call `convert`."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("recurra.nn needs PyTorch. Run: pip install torch", name="torch")

from recurra.nn._layers import GRU, LSTM, RNN, convert

__all__ = ["GRU", "LSTM", "RNN", "convert"]
