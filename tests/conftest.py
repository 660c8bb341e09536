import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")

# The packaging tests build the project several times, so they run only when named.
collect_ignore = ["packaging"]
if not os.environ.get("RECURRA_SHARED"):
    collect_ignore.append("shared")


@pytest.fixture(scope="session")
def shared():
    """The folder of published models and data that RECURRA_SHARED names."""
    folder = os.environ.get("RECURRA_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.fail("Set RECURRA_SHARED to the folder that holds models/ and data/.")
    return Path(folder).resolve()
