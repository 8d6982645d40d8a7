"""Put the front end in one page: the dashboard's or, with data in it, the report."""

import base64
import datetime
import functools
import html
import json
import os
import posixpath
import re
import secrets
from pathlib import Path
from string import Template

from resultstore.core.text import printable, script_safe
from resultstore.curves.line import NOTES
from resultstore.dashboard.payloads import Report
from resultstore.db.permissions import Permissions
from resultstore.errors import InvalidValueError

_APP = Path(__file__).with_name("static")
_IMPORT = re.compile(r'(?<= from ")\.[^"]+(?=";$)', re.MULTILINE)


def checked_path(path: str | os.PathLike[str]) -> Path:
    """The ending keeps a slip of the hand from overwriting a store."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise InvalidValueError(f"A report is a web page, so end its name with .html, unlike {target.name!r}.")
    return target


def write(target: Path, data: Report, title: str | None, permissions: Permissions) -> Path:
    page = report(data, title)
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb", opener=permissions.narrowing) as file:
        file.write(page)
    return target


def report(data: Report, title: str | None) -> bytes:
    names = data["parts"][-1]["board"]["experiments"]
    title = title or (f"{len(names)} experiments" if len(names) > 3 else ", ".join(names)) or "No trials"
    written = f"{datetime.datetime.now(datetime.timezone.utc):%Y-%m-%d %H:%M} UTC"
    text = json.dumps({**data, "title": title, "written": written}, separators=(",", ":"), allow_nan=False)
    return _page(title, script_safe(text), "")


def dashboard() -> bytes:
    return _page("resultstore", "null", "'self'")


def _page(title: str, data: str, server: str) -> bytes:
    nonce = secrets.token_urlsafe(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data: {server}; "
        f"media-src data: {server}; base-uri 'none'; form-action 'none'" + (f"; connect-src {server}" if server else "")
    )
    template, style, modules = _assets()
    filled = {"title": html.escape(printable(title)), "data": data, "nonce": nonce, "policy": policy}
    filled["notes"] = script_safe(json.dumps(NOTES))
    return template.substitute(filled, style=style, modules=modules).encode()


@functools.cache
def _assets() -> tuple[Template, str, str]:
    """The modules go in an import map. A data URL has no folder, so their imports get the map's names."""

    def inlined(name: str) -> str:
        source = _IMPORT.sub(
            lambda found: "app/" + posixpath.normpath(posixpath.join(posixpath.dirname(name), found[0])), read(name)
        )
        return "data:text/javascript;base64," + base64.b64encode(f"{source}//# sourceURL={name}".encode()).decode()

    def read(name: str) -> str:
        return (_APP / name).read_text(encoding="utf-8")

    names = sorted(path.relative_to(_APP).as_posix() for path in _APP.rglob("*.js"))
    modules = json.dumps({"imports": {f"app/{name}": inlined(name) for name in names}})
    return Template(read("page.html")), read("page.css"), modules
