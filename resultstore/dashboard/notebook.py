"""Reach the dashboard from a notebook's browser, which may be on another machine."""

import html
import json
import os
import re
import secrets
import sys
from urllib.parse import urljoin, urlsplit

from resultstore.core.text import script_safe
from resultstore.errors import InvalidValueError

_LOOK = 'title="resultstore" style="width: 100%; height: 720px; border: 0"'
_INSTALL = (
    "jupyter-server-proxy where the Jupyter server runs (pip install jupyter-server-proxy), and restart that server"
)

# Only the browser can tell whether Jupyter has a proxy: the kernel may run in another environment than the server.
_PLACE_FRAME = """async ({ id, url, port, colab, hub, advice }) => {
  const { search } = new URL(url);
  async function address() {
    const kernel = colab && window.google?.colab?.kernel;
    if (kernel) return kernel.accessAllowed && new URL(search, await kernel.proxyPort(port)).href;
    const config = JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
    const base = hub || config.baseUrl || document.body.dataset.baseUrl;
    if (!base) return url;
    const folder = `${base.replace(/[/]$/, "")}/proxy/${port}/`;
    // Asked without the token, which goes only to a dashboard.
    const answer = await fetch(folder, { mode: "same-origin" }).catch(() => null);
    return answer?.headers.has("x-resultstore") ? folder + search : !hub && url;
  }
  const src = await address().catch(() => null);
  for (const frame of document.querySelectorAll(`iframe[data-resultstore="${id}"]:not([src])`)) {
    if (src) frame.src = src;
    else frame.replaceWith(advice);
  }
}"""


def may_be_proxied() -> bool:
    """Whether the browser may come through a proxy, under a host name that we cannot know."""
    return bool(_given_proxy() or _hub_prefix() or _in_colab() or "JPY_PARENT_PID" in os.environ)


def frame(url: str) -> str:
    """The HTML that shows the dashboard at `url` in a cell's output."""
    if (proxy := _given_proxy()) or not _on_loopback(url):
        return f'<iframe src="{html.escape(_through(proxy, url) if proxy else url)}" {_LOOK}></iframe>'
    advice = "The dashboard cannot be reached. Run this cell again."
    if _hub_prefix():
        advice += f" If that does not help, install {_INSTALL}."
    name, port = secrets.token_hex(8), urlsplit(url).port
    given = {"id": name, "url": url, "port": port, "colab": _in_colab(), "hub": _hub_prefix(), "advice": advice}
    script = f"({_PLACE_FRAME})({script_safe(json.dumps(given))})"
    return f'<iframe data-resultstore="{name}" {_LOOK}></iframe><script>{script}</script>'


def how_to_open(url: str) -> str:
    """What a terminal says after it has printed `url`."""
    if proxy := _given_proxy():
        link, note = _through(proxy, url), ""
    elif _hub_prefix() and _on_loopback(url):
        # A hub tells its servers its public address only if it was configured with one.
        folder = urljoin(os.environ.get("JUPYTERHUB_PUBLIC_URL", ""), f"{_hub_prefix().rstrip('/')}/proxy/%PORT%/")
        link, note = _through(folder, url), f"If that is not found, install {_INSTALL}. "
    else:
        return "Open that link. Ctrl-C stops the dashboard."
    where = "this path at the host in your browser's address bar" if link.startswith("/") else "this link"
    return f"From another machine, open {where}:\n{link}\n{note}Ctrl-C stops the dashboard."


def _through(proxy: str, url: str) -> str:
    ours = urlsplit(url)
    theirs = urlsplit(proxy.replace("%PORT%", str(ours.port)))
    return theirs._replace(query=f"{theirs.query}&{ours.query}".lstrip("&")).geturl()


def _given_proxy() -> str:
    proxy = os.environ.get("RESULTSTORE_PROXY_URL", "")
    if proxy and not re.fullmatch(r"(https?://[\w.:%-]+(?=/|$)|/(?!/))[^\s\\]*", proxy):
        raise InvalidValueError("RESULTSTORE_PROXY_URL must be a URL, or a path such as /proxy/%PORT%/.")
    return proxy


def _hub_prefix() -> str:
    return os.environ.get("JUPYTERHUB_SERVICE_PREFIX", "")


def _in_colab() -> bool:
    return "google.colab" in sys.modules


def _on_loopback(url: str) -> bool:
    """A notebook's proxy forwards only to there."""
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
