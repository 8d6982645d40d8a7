from tests.web.browsing import chromium, study, sweep, visit  # noqa: F401
