import os

import flowx
import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has its own embedded streams and journal, whatever the caller's environment says."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("FLOWX_")]:
        monkeypatch.delenv(name)
    yield
    assert not [job.cancel() for job in list(flowx.job._running)], "the test has left a job running"
