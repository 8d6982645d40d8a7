"""Visit every screen of a store's dashboard and report in the system's Firefox, driven over Marionette."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile

from resultstore import Store
from tests.support import wait_until

PAINTED = """
    const canvas = document.querySelector('[aria-label="val/loss"][aria-busy=false] canvas');
    return canvas?.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean);
"""
SHARED = {"Compare": "Across seeds", "Trial": "Config", "Failures": "No failures"}


class Marionette:
    """Each message is its length, a colon and JSON."""

    def __init__(self):
        def connected():
            self.connection = socket.socket()
            return self.connection.connect_ex(("127.0.0.1", 2828)) == 0

        wait_until(connected, 120)
        self.stream = self.connection.makefile("rb")
        self.receive()
        self.call("NewSession", timeouts={"implicit": 30_000})

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or sys.exit("Firefox went away."), b":"))
        return json.loads(self.stream.read(int(length)))

    def call(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.connection.sendall(b"%d:%s" % (len(message), message))
        *_, error, answer = self.receive()
        assert not error, error
        return answer.get("value")

    def click(self, xpath):
        (element,) = self.call("FindElement", using="xpath", value=xpath).values()
        self.call("ElementClick", id=element)

    def wait_for(self, script):
        wait_until(lambda: self.call("ExecuteScript", script=script, args=[]))

    def wait_for_text(self, selector, text):
        self.wait_for(f"return document.querySelector({selector!r})?.textContent.includes({text!r})")


def visit(browser, url, screens):
    browser.call("Navigate", url=url)
    browser.wait_for(PAINTED)
    browser.click("//*[@role='img'][@aria-label='val/loss']")
    browser.wait_for_text(".tip", "step 3")
    browser.click("//button[@aria-label='More for val/loss']")
    browser.click("//button[.='Enlarge']")
    browser.wait_for_text("figure.large", "val/loss")
    for screen, text in screens.items():
        browser.click(f"//nav/a[.='{screen}']")
        browser.wait_for_text("main", text)


path = shutil.which("firefox-esr") or shutil.which("firefox")
assert path, "This test needs firefox or firefox-esr on the PATH."
with (
    Store(sys.argv[1]) as store,
    store.ui(0) as served,
    tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
):
    firefox = subprocess.Popen([path, "--headless", "--marionette", "--no-remote", "--profile", profile])
    try:
        marionette = Marionette()
        visit(marionette, store.report().resolve().as_uri(), SHARED)
        visit(marionette, served.url, SHARED | {"Media": "No media yet", "SQL": "24 rows"})
    finally:
        firefox.terminate()
        firefox.wait()
