import os
import signal
import sys

import pytest

# A job started in the background inherits an ignored SIGINT. The tests of Ctrl-C, and the programs
# that they start, need it heard.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")

# These tests need other builds of the project, so they run only when named.
collect_ignore = ["packaging", "ports"]
if not os.environ.get("RECURRA_SHARED"):
    collect_ignore.append("shared")


@pytest.fixture(autouse=True)
def fresh_cell_dispatch():
    """The exporter swaps a kernel of these ops, which an earlier export's cache would hide."""
    if torch := sys.modules.get("torch"):
        for op in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            op._dispatch_cache.clear()
