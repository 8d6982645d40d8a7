"""Write the HTML report: one file that holds its data, style and script."""

import base64
import datetime
import hashlib
import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template

from resultstore.core.text import printable, script_safe
from resultstore.errors import InvalidValueError
from resultstore.web.payload import Payload


def checked_path(path: str | os.PathLike[str]) -> Path:
    """The ending keeps a slip of the hand from overwriting a store."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise InvalidValueError(f"A report is a web page, so end its name with .html, unlike {target.name!r}.")
    return target


def write(target: Path, data: Payload, title: str | None) -> Path:
    script = _asset("page_charts.js") + _asset("page_table.js") + _asset("page.js")
    page = Template(_asset("page.html")).substitute(
        title=html.escape(printable(title or ", ".join(data["experiments"]) or "No trials")),
        written=f"{datetime.datetime.now(datetime.timezone.utc):%Y-%m-%d %H:%M} UTC",
        style=_asset("page.css"),
        data=script_safe(json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(page.encode())
    return target


def _asset(name: str) -> str:
    return resources.files("resultstore.web").joinpath(name).read_text(encoding="utf-8")
