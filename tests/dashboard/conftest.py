import httpx
import pytest

from tests.dashboard.browsing import chromium, study, sweep, visit  # noqa: F401


@pytest.fixture
def served(store):
    with store.ui(0) as dashboard:
        yield dashboard


@pytest.fixture
def api(served):
    """A client that has the token."""
    root, _, token = served.url.partition("?token=")
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"{root}api/v1/", headers=headers, trust_env=False, timeout=60) as client:
        yield client
