"""The dashboard is closed by default."""

import signal
import subprocess
import sys

import httpx
import pytest

from resultstore import File, ResultStoreError
from resultstore.dashboard import api as routes, backend
from resultstore.dashboard.routes import sql
from tests.support import wait_until

ROUTES = [path.replace("/api/v1/", "").replace("/api/", "../") for path in routes.ROUTES]


@pytest.fixture
def browser(served):
    """A client that has opened the link, and so holds only the cookie."""
    with httpx.Client(base_url=served.url.partition("?")[0], trust_env=False, timeout=60) as client:
        client.cookie = client.get(served.url).headers["set-cookie"]
        client.origin = str(client.base_url).rstrip("/")
        yield client


@pytest.mark.sqlite_only
def test_every_route_needs_the_token_or_its_cookie(served, browser):
    assert served.url.startswith("http://127.0.0.1:")
    assert "HttpOnly" in browser.cookie and "SameSite=Lax" in browser.cookie
    assert browser.get("api/v1/experiments").status_code == 200
    assert browser.get("").headers["x-frame-options"] == "SAMEORIGIN"
    browser.cookies.clear()
    for path in ("", "nothing", *(f"api/v1/{name}" for name in ROUTES)):
        assert browser.get(path).status_code == browser.post(path).status_code == 401
        assert browser.get(path, params={"token": "wrongé"}).status_code == 401


@pytest.mark.sqlite_only
def test_host_header_must_be_ours_on_any_port(store):
    with store.ui(0, allow_hosts=["Lab.example"]) as served, httpx.Client(trust_env=False, timeout=60) as client:
        ours = ["localhost:9999", "[::1]:1", "127.0.0.1", "lab.example:443"]
        others = ["other.example", "localhost.other.example", "other.example@localhost", "localhost:x", "192.0.2.1"]
        found = [client.get(served.url, headers={"host": host}).status_code for host in ours + others]
    assert found == [200] * len(ours) + [403] * len(others)


def test_change_must_come_from_our_page(store, browser):
    view = {"name": "v", "state": "x=time"}
    for origin in ("http://other.example", "http://127.0.0.1:1", "null", None):
        headers = {"origin": origin} if origin else {}
        assert browser.post("api/v1/save_view", json=view, headers=headers).status_code == 403
    assert browser.get("api/v1/save_view", params=view).status_code == 405
    assert store.saved_views() == {}
    assert browser.post("api/v1/save_view", json=view, headers={"origin": browser.origin}).status_code == 200
    assert store.saved_views() == browser.get("api/v1/views").json() == {"v": "x=time"}


@pytest.mark.sqlite_only
def test_read_only_dashboard_refuses_changes(store):
    with store.ui(0, read_only=True) as served:
        for route, body in {"save_view": {"name": "v", "state": ""}, "edit": {"trials": []}}.items():
            answer = httpx.post(served.url.replace("/?", f"/api/v1/{route}?"), json=body, trust_env=False)
            assert (answer.status_code, "--read-only" in answer.text) == (403, True)


def test_stored_markup_is_never_served_as_a_page(store, log, api, tmp_path):
    (tmp_path / "page.html").write_text("<script>alert(1)</script>")
    log("a", [{"page": File(tmp_path / "page.html")}])
    (sha256,) = store.attachments()["sha256"]
    for asked, given in {"text/html": "application/octet-stream", "image/svg+xml": "image/svg+xml"}.items():
        headers = api.get("content", params={"sha256": sha256, "type": asked}).headers
        assert (headers["content-type"], headers["content-disposition"]) == (given, "attachment")
        assert "sandbox" in headers["content-security-policy"] and headers["x-content-type-options"] == "nosniff"
    assert api.get("content", params={"sha256": "page.html"}).status_code == 400
    assert api.get("content", params={"sha256": "0" * 64}).status_code == 404


def test_query_only_reads_under_a_limit_of_rows_and_of_time(api, log, monkeypatch):
    log("a", [])

    def run(query):
        return api.post("sql", json={"query": query}).json()

    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
    found = run(f"{endless} SELECT i FROM n; -- all of them")
    assert (len(found["rows"]), found["more"]) == (10_000, True)
    assert "read-only" in run("DELETE FROM _rs_trial")["error"]
    assert run("SELECT 1 AS a, ';' AS a, 9007199254740993 AS b")["rows"] == [[1, ";", "9007199254740993"]]
    monkeypatch.setitem(sql.LIMITS, "json", sql.LIMITS["json"]._replace(seconds=0.3))
    monkeypatch.setattr(backend, "SQL_SECONDS", 0.3)
    assert (
        "stopped after" in api.get("trials", params={"where": f"({endless} SELECT max(i) FROM n) > 0"}).json()["error"]
    )
    assert "stopped after 0.3 seconds" in run(f"{endless} SELECT max(i) FROM n")["error"]
    assert api.get("trials").status_code == 200


@pytest.mark.sqlite_only
def test_port_in_use_names_the_way_out_and_is_free_again_after_stop(store):
    with store.ui(0) as served:
        port = httpx.URL(served.url).port
        assert served.url in served._repr_html_()
        with pytest.raises(ResultStoreError, match=r"the port is in use\. Choose another with --port"):
            store.ui(port)
    with store.ui(port) as again:
        assert again.url != served.url


@pytest.mark.slow
@pytest.mark.posix
def test_command_prints_its_link_follows_a_folder_and_ends_on_ctrl_c(tmp_path):
    (tmp_path / "logs/run").mkdir(parents=True)
    command = [sys.executable, "-m", "resultstore", "ui", "--port=0", "--no-browser", "--follow=logs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            trials = process.stdout.readline().strip().replace("/?", "/api/v1/trials?")

            def scores():
                return [one["values"] for one in httpx.get(trials, trust_env=False, timeout=60).json()["columns"][:1]]

            for text, last in (("step,loss\n1,0.5\n", 0.5), ("2,0.25\n", 0.25)):
                with open(tmp_path / "logs/run/progress.csv", "a") as file:
                    file.write(text)
                wait_until(lambda last=last: scores() == [[last]])
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
