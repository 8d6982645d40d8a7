"""The dashboard in a notebook's frame, through a real Jupyter server and its proxy. Colab is only imitated."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import types
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from resultstore import Audio, ResultStoreError
from tests.dashboard.browsing import HOSTILE, QUIET, expect
from tests.dashboard.proxy import FOLDER, proxied
from tests.support import start_cli, wait_until

pytestmark = pytest.mark.sqlite_only

HUB, PREFIX, LOGIN = "hub.test", "/user/me/", "the-token-of-jupyter"
SHOW = "output => document.body.append(document.createRange().createContextualFragment(output))"
LAB_CONFIG = f'<script id="jupyter-config-data" type="application/json">{json.dumps({"baseUrl": PREFIX})}</script>'
ASK = """async ([route, options]) => {
    const answer = await fetch(route + location.search.slice(1), options);
    return [answer.status, (await answer.arrayBuffer()).byteLength];
}"""


@contextmanager
def jupyter_server(folder, with_proxy):
    """Gives its port. It loads no other extension, so nothing in it calls out."""
    settings = {
        "ip": "127.0.0.1",
        "port": 0,
        "base_url": PREFIX,
        "allow_remote_access": True,
        "allow_root": True,
        "open_browser": False,
        "root_dir": folder,
    }
    start = (
        "from jupyter_server.serverapp import ServerApp as App;"
        "App.find_server_extensions = lambda app: None;"
        f"App.launch_instance(jpserver_extensions={{'jupyter_server_proxy': {with_proxy}}})"
    )
    command = [sys.executable, "-c", start, *(f"--ServerApp.{name}={value}" for name, value in settings.items())]
    own = {f"JUPYTER_{kind}_DIR": str(folder) for kind in ("CONFIG", "DATA", "RUNTIME")}
    with subprocess.Popen(command, env={**os.environ, **own, "JUPYTER_TOKEN": LOGIN}) as process:
        try:
            said = folder / f"jpserver-{process.pid}.json"
            wait_until(lambda: process.poll() is not None or (said.exists() and said.read_text().endswith("}")))
            yield json.loads(said.read_text())["port"]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    with jupyter_server(tmp_path_factory.mktemp("jupyter"), with_proxy=True) as port:
        yield port


@pytest.fixture(scope="module")
def browser(chromium):
    rules = f"--host-resolver-rules=MAP {HUB} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    arguments = [*QUIET, rules, "--no-proxy-server"]
    with chromium.browser_type.launch(executable_path=shutil.which("chromium"), args=arguments) as launched:
        yield launched


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 1200}) as context:
        yield context.new_page()


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", PREFIX)


def shown(page, dashboard):
    """The frame, once its chart is drawn."""
    page.evaluate(SHOW, dashboard._repr_html_())
    expect(page.frame_locator("iframe").get_by_role("img", name="loss")).to_have_attribute("aria-busy", "false")
    return page.frames[1]


def requests_of(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    return asked


@pytest.mark.browser
def test_frame_on_a_hub_draws_updates_edits_and_seeks(hub, served, store, api, logger, jupyter, page):
    one = logger("a")
    one.on_result({"loss": 3, "sound": Audio(np.zeros(800), 8000)})
    one.flush()
    page.goto(f"http://{HUB}:{jupyter}{PREFIX}?token={LOGIN}")
    asked = requests_of(page)
    frame = shown(page, served)
    one.on_result({"loss": 2})
    one.flush()
    expect(frame.locator("aside td.score")).to_have_text("2")

    edit = {"trials": api.get("trials").json()["trials"]["id"], "name": HOSTILE}
    assert frame.evaluate(ASK, ["api/v1/edit?", {"method": "POST", "body": json.dumps(edit)}])[0] == 200
    expect(frame.locator("aside [data-action=open]")).to_have_attribute("title", re.compile("onerror"))
    sound = f"api/v1/content?sha256={store.attachments()['sha256'][0]}&type=audio/wav&"
    assert frame.evaluate(ASK, [sound, {"headers": {"range": "bytes=10-19"}}]) == [206, 10]
    folder = f"http://{HUB}:{jupyter}{PREFIX}proxy/{httpx.URL(served.url).port}/"
    assert all(url.startswith(folder) for url in asked if "token=" in url)


@pytest.mark.browser
def test_link_that_the_command_prints_on_a_hub_opens_the_page(hub, url, log, jupyter, page, monkeypatch):
    log("a", [{"loss": 3}])
    monkeypatch.setenv("JUPYTERHUB_PUBLIC_URL", f"http://{HUB}:{jupyter}{PREFIX}")
    with start_cli("ui", "--port=0", "--no-browser", "--store", url) as process:
        try:
            link = next(line for line in process.stderr if line.startswith("http")).strip()
            page.goto(f"http://{HUB}:{jupyter}{PREFIX}?token={LOGIN}")
            page.goto(link)
            expect(page.get_by_role("img", name="loss")).to_have_attribute("aria-busy", "false")
            log("b", [{"loss": 4}])
            expect(page.locator("aside td.score")).to_have_text(["3", "4"])
        finally:
            process.kill()


@pytest.mark.browser
def test_frame_takes_the_proxy_of_a_jupyter_that_is_no_hub(served, log, jupyter, page):
    """Through an SSH tunnel, only Jupyter's own port can be reached."""
    log("a", [{"loss": 3}])
    page.goto(f"http://127.0.0.1:{jupyter}{PREFIX}?token={LOGIN}")
    page.evaluate(SHOW, LAB_CONFIG)
    assert shown(page, served).url.startswith(f"http://127.0.0.1:{jupyter}{PREFIX}proxy/")


@pytest.mark.browser
def test_without_the_proxy_a_local_frame_is_direct_and_a_hub_says_what_to_install(
    served, log, page, tmp_path, monkeypatch
):
    log("a", [{"loss": 3}])
    with jupyter_server(tmp_path, with_proxy=False) as port:
        page.goto(f"http://127.0.0.1:{port}{PREFIX}?token={LOGIN}")
        page.evaluate(SHOW, LAB_CONFIG)
        assert shown(page, served).url.startswith(served.url)

        monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", PREFIX)
        page.goto(f"http://{HUB}:{port}{PREFIX}?token={LOGIN}")
        asked = requests_of(page)
        page.evaluate(SHOW, served._repr_html_())
        expect(page.locator("body")).to_contain_text("pip install jupyter-server-proxy")
        expect(page.locator("iframe")).to_have_count(0)
        assert not any(httpx.URL(served.url).params["token"] in url for url in asked)


@pytest.mark.browser
def test_frame_on_colab_is_at_the_address_that_colab_gives(store, log, page, monkeypatch):
    log("a", [{"loss": 3}])
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    with store.ui(0) as served, proxied(served.url, keeps_host=True) as link:
        address = f"http://{HUB}:{httpx.URL(link).port}{FOLDER}/"
        colab = "ports => (window.google = {colab: {kernel: {accessAllowed: true, proxyPort: async n => ports[n]}}})"
        page.evaluate(colab, {str(httpx.URL(served.url).port): address})
        assert shown(page, served).url.startswith(address)
        page.close()


@pytest.mark.parametrize("variable", ["JUPYTERHUB_SERVICE_PREFIX", "JPY_PARENT_PID", "RESULTSTORE_PROXY_URL"])
def test_only_the_token_itself_opens_an_unknown_host(store, monkeypatch, variable):
    monkeypatch.setenv(variable, "/1")
    view, unknown = {"name": "v", "state": ""}, {"host": HUB}
    with store.ui(0) as served, httpx.Client(base_url=served.url.partition("?")[0], trust_env=False) as client:
        token = httpx.URL(served.url).params
        cookie = {"cookie": f"resultstore-0={token['token']}"}
        for headers in (unknown, unknown | cookie):
            assert client.get("api/v1/views", headers=headers).status_code == 403
            assert client.get("api/v1/views", headers=headers, params={"token": "wrong"}).status_code == 403
        for host in (HUB, "localhost"):
            headers = {"host": host, "origin": "http://other.test"} | cookie
            assert client.post("api/v1/save_view", json=view, headers=headers).status_code == 403
        assert store.saved_views() == {}

        assert client.get("session", params=token, headers=unknown).status_code == 403
        assert client.get("", params=token, headers=unknown).status_code == 200
        assert not client.cookies
        rewritten = {"host": "inner.test", "origin": f"https://{HUB}"}
        assert client.post("api/v1/save_view", json=view, params=token, headers=rewritten).status_code == 200


def test_variable_names_the_proxy(hub, store, monkeypatch):
    expected = {"/p/%PORT%/": "/p/{}/?", 'https://%PORT%.lab.test/?a="<b>': 'https://{}.lab.test/?a="<b>&'}
    for given, start in expected.items():
        monkeypatch.setenv("RESULTSTORE_PROXY_URL", given)
        with store.ui(0) as served:
            ours = httpx.URL(served.url)
            assert f'src="{html.escape(start.format(ours.port) + ours.query.decode())}"' in served._repr_html_()
    for given in ("lab.test/%PORT%", "//lab.test/", "/\\lab.test", "javascript:alert(1)"):
        monkeypatch.setenv("RESULTSTORE_PROXY_URL", given)
        with pytest.raises(ResultStoreError, match="RESULTSTORE_PROXY_URL must be"):
            store.ui(0)
