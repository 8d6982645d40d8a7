"""A proxy that serves a dashboard from a folder, as Jupyter's and VS Code's do."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

FOLDER = "/user/me/proxy/6060"


@contextmanager
def proxied(url, keeps_host):
    """Gives the link to open."""
    target = urlsplit(url)

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith((f"{FOLDER}/", f"{FOLDER}?")):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if keeps_host or name.lower() != "host"}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            upstream = http.client.HTTPConnection(target.netloc)
            upstream.request(self.command, "/" + self.path.removeprefix(FOLDER).lstrip("/"), body, headers)
            with upstream.getresponse() as answer:
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.read())
            return upstream.close()

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{FOLDER}/?{target.query}"
        server.shutdown()
