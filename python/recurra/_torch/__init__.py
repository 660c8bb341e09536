"""Captures PyTorch where it dispatches, for `Trainer`, `nn.scan` and `poptorch`."""
