"""Refuse a request that lacks the token, names another host, or asks for a change from another origin."""

import hmac
import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SESSION = "/session"

_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin", "cache-control": "no-store"}
_HEADERS["x-resultstore"] = "1"  # By this a notebook tells our refusal from its own server's.


class Guards:
    def __init__(self, app: ASGIApp, token: str, bound: str, allow_hosts: Iterable[str], proxied: bool) -> None:
        self._app, self._token, self._proxied = app, token, proxied
        self._named = {_place(name)[0] for name in allow_hosts}
        self._hosts = {"localhost", "127.0.0.1", "::1", bound.lower(), *self._named}
        # An address cannot be rebound to us as a name can, and a server that is open to the network has several.
        self._any_address = _is_address(bound) and ipaddress.ip_address(bound).is_unspecified

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        host, port = _place(request.headers.get("host", ""))
        # Browsers share cookies between ports. The port that the browser sees tells two tunnels apart.
        cookie = f"resultstore-{port or 0}"
        in_link = self._is_token(request.query_params.get("token", ""))
        given = in_link or self._is_token(request.headers.get("authorization", "").removeprefix("Bearer "))
        ours = host in self._hosts or (self._any_address and _is_address(host))
        # We cannot know the name of a notebook's proxy. Another site's page, even one whose name was rebound to us,
        # can make the browser send a cookie but cannot give the token. So there the token alone is enough.
        # It gets no cookie under an unknown name, where that would be refused, and the page then keeps its token.
        vouched = self._proxied and given and request.scope["path"] != SESSION

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if not in_link:
                    headers["x-frame-options"] = "SAMEORIGIN"
                elif ours and message["status"] == 200 and (path := _cookie_path(request)) is not None:
                    headers.append("set-cookie", f"{cookie}={self._token}; HttpOnly; SameSite=Lax{path}")
            await send(message)

        answer: ASGIApp = self._app
        if not host or not (ours or vouched):
            answer = _refusal(request, 403, f"This server is not {host!r}. If it is, start it with --allow-host {host}")
        elif not (given or self._is_token(request.cookies.get(cookie, ""))):
            answer = _refusal(request, 401, "Open the link that `resultstore ui` printed: it holds the token.")
        elif request.method not in ("GET", "HEAD") and not (vouched or self._from_our_page(request, given)):
            answer = _refusal(request, 403, "This request came from another page. Behind a proxy, use --allow-host.")
        await answer(scope, receive, send_with_headers)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())

    def _from_our_page(self, request: Request, has_token: bool) -> bool:
        """A script sends no origin, and must give the token itself."""
        if (origin := request.headers.get("origin")) is None:
            return has_token
        # The browser's own word, which no page can set. It holds behind a proxy that rewrites Host.
        if request.headers.get("sec-fetch-site") == "same-origin":
            return True
        place = _place(origin.partition("://")[2])
        return bool(place[0]) and (place == _place(request.headers["host"]) or place[0] in self._named)


def _cookie_path(request: Request) -> str | None:
    """The attribute that keeps the cookie to our own folder; None where no cookie is set.

    With no Path, a cookie belongs to the folder of the address. For a page at `/proxy/6060` that is `/proxy`, and so
    every other proxied port. We cannot see that address, so the page asks for its cookie from within its folder.
    """
    if request.scope["path"] == SESSION:
        return ""
    if request.scope["path"] != "/" or "text/html" in request.headers.get("accept", ""):
        return None
    prefix = request.headers.get("x-forwarded-prefix", "").rstrip("/")  # For a client that runs no page.
    return f"; Path={prefix}" if re.fullmatch(r"/[\w%./@~-]*", prefix, re.ASCII) else ""


def _place(authority: str) -> tuple[str, int | None]:
    """A host and its port. What is neither gives no host."""
    try:
        parts = urlsplit(f"//{authority}")
        return (parts.hostname or "", parts.port) if parts.netloc == authority and "@" not in authority else ("", None)
    except ValueError:
        return "", None


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _refusal(request: Request, status: int, reason: str) -> Response:
    if request.scope["path"].startswith("/api/"):
        return JSONResponse({"error": reason}, status)
    return PlainTextResponse(reason, status)
