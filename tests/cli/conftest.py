"""Commands print as into a pipe, unless a test gives them a width."""

import pytest


@pytest.fixture(autouse=True)
def into_a_pipe(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
