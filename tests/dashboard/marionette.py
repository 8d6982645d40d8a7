"""Drives the system's Firefox over Marionette, its own protocol. Elements are named by XPath if that starts with /."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import wait_until

ENTER, CONTROL, ESCAPE, BACKSPACE = "\ue007", "\ue009", "\ue00c", "\ue003"
PAGE_DOWN, END, HOME, LEFT, UP, RIGHT, DOWN = map(chr, range(0xE00F, 0xE016))
PORT, PATIENCE = 2828, 30
# The page has drawn the element again, or has yet to show it.
PASSING = {"no such element", "stale element reference", "element not interactable", "element click intercepted"}
PREFERENCES = """
// Print what a page throws, from the first line of its script on.
user_pref("browser.dom.window.dump.enabled", true);
// A mouse, which can hover. Without a display, Firefox says that it has none.
user_pref("ui.primaryPointerCapabilities", 6);
user_pref("ui.allPointerCapabilities", 6);
"""
# Without the errors of Firefox's own scripts, and without a module's address, which is its whole source.
THROWN = re.compile(r"^JavaScript error: (?!resource:|chrome:|moz-src:)(?:data:\S+ )?(.*)", re.MULTILINE)


class Refusal(Exception):
    pass


@contextmanager
def started(profile):
    """Firefox with a page of 1440 by 900 pixels."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "These tests need firefox or firefox-esr on the PATH."
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "Firefox calls home: use scripts/loopback-only."
    (profile / "user.js").write_text(PREFERENCES)
    with (profile / "output").open("ab") as output, (profile / "output").open(errors="replace") as printed:
        command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            with _connected() as connection, connection.makefile("rb") as stream:
                yield Firefox(connection, stream, printed, profile)
        finally:
            process.terminate()
            process.wait()


def _connected():
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    wait_until(listens, 120)
    return socket.create_connection(("127.0.0.1", PORT))


class Firefox:
    """Each message is its length, a colon and JSON."""

    def __init__(self, connection, stream, printed, profile):
        self.connection, self.stream, self.printed = connection, stream, printed
        self.throwing = profile / "throwing.html"
        self.throwing.write_text("<!DOCTYPE html><script>throw new Error('The last one')</script>")
        self._receive()
        self.call("NewSession")
        across, down = self.run("return [outerWidth - innerWidth, outerHeight - innerHeight]")
        self.call("SetWindowRect", width=1440 + across, height=900 + down)

    def _receive(self):
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox went away."
            length += byte
        return json.loads(self.stream.read(int(length)))

    def call(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.connection.sendall(b"%d:%s" % (len(message), message))
        *_, error, answer = self._receive()
        if error:
            raise Refusal(error["error"], error["message"])
        return answer.get("value") if isinstance(answer, dict) else answer

    def run(self, script, *arguments):
        return self.call("ExecuteScript", script=script, args=arguments)

    def go(self, url):
        self.call("Navigate", url=url)

    def errors(self):
        """What pages have thrown since the last call. One more is thrown, to prove that they are seen."""
        self.go(self.throwing.as_uri())
        said = []
        wait_until(lambda: said.append(self.printed.read()) or "The last one" in "".join(said))
        return [line for line in THROWN.findall("".join(said)) if "The last one" not in line]

    def until(self, read, wanted):
        """Wait for `read()` to give a value, or one that a function accepts."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                found = read()
                if wanted(found) if callable(wanted) else found == wanted:
                    return found
            except Refusal as refusal:
                if refusal.args[0] not in PASSING:
                    raise
                found = refusal
            assert time.monotonic() < deadline, f"Wanted {wanted!r}, and last found {found!r}."
            time.sleep(0.02)

    def _with(self, target, act):
        return self.until(lambda: act(self._find("FindElement", target)), lambda _: True)

    def _find(self, command, target):
        return self.call(command, using="xpath" if target.startswith("/") else "css selector", value=target)

    def expect(self, target, wanted, value="node.textContent"):
        """Wait for the list of a value of each such element."""
        script = f"return arguments[0].map((node) => {value})"
        return self.until(lambda: self.run(script, self._find("FindElements", target)), wanted)

    def expect_text(self, target, text):
        def has(texts):
            return any(text in one for one in texts)

        self.expect(target, has)

    def box(self, target):
        return self._with(target, lambda node: self.run("return arguments[0].getBoundingClientRect().toJSON()", node))

    def click(self, target):
        self._with(target, lambda node: self.call("ElementClick", id=next(iter(node.values()))))

    def choose(self, label, option):
        self.click(f"//select[@aria-label='{label}']/option[.='{option}']")

    def press(self, keys, holding=""):
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        down, up = ([{"type": way, "value": key} for key in holding] for way in ("keyDown", "keyUp"))
        self.call("PerformActions", actions=[{"type": "key", "id": "keys", "actions": [*down, *strokes, *up]}])

    def fill(self, target, text):
        self.click(target)
        self.press("a", holding=CONTROL)
        self.press(text or BACKSPACE)

    def spot(self, target, across=0.5, down=0.5):
        """At shares of its width and height."""
        box = self.box(target)
        return round(box["x"] + across * box["width"]), round(box["y"] + down * box["height"])

    def drag(self, start, end):
        middle = [(a + b) // 2 for a, b in zip(start, end, strict=True)]
        first, *others = ({"type": "pointerMove", "x": x, "y": y} for x, y in (start, middle, end))
        steps = [first, {"type": "pointerDown", "button": 0}, *others, {"type": "pointerUp", "button": 0}]
        self.call("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def wheel(self, target, across=0, down=0):
        x, y = self.spot(target)
        turn = {"type": "scroll", "x": x, "y": y, "deltaX": across, "deltaY": down}
        self.call("PerformActions", actions=[{"type": "wheel", "id": "wheel", "actions": [turn]}])
