from tests.web.browsing import chromium, sweep, visit  # noqa: F401
