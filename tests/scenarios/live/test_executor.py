from types import SimpleNamespace

import pytest

import peergrid


def test_a_job_that_completes_with_no_answer_fails_its_future():
    """That happens if the call ends its process, as `os._exit(0)` does."""
    status = {"jobs": [{"id": "a-1", "state": "completed"}], "sites": [{"state": "up"}]}
    grid = SimpleNamespace(
        submit=lambda *_, **__: "a-1", status=lambda *_: status, fetch=lambda *_: []
    )
    with peergrid.Executor(grid) as executor:
        future = executor.submit(abs, -1)
        with pytest.raises(peergrid.RunError, match="a-1 ended before its call returned"):
            future.result(timeout=30)
