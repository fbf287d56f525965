"""Drive headless Chromium over its debugging pipe, which opens no port."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --remote-debugging-pipe"
)
SEEN = "node.checkVisibility() ? node.textContent : null"
KEY_CODES = {"Tab": 9, "Enter": 13}


class Browser:
    def __init__(self, program, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        # Chromium reads commands from descriptor 3, and answers on 4.
        argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=nowhere, bufsize=0, start_new_session=True
        )
        self._ids, self._unread, self._session, self.events = itertools.count(1), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 180)[0], "Chromium went silent"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium exited"
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(line)
        self.events += [message] if "method" in message else []
        return message

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (answer := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, fragment="", *, scheme="light", scripts=True, width=1200, height=900):
        """Load a page. From then on, `js` fails if it has raised or logged an error."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        colours = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[colours])
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        if fragment:  # Or the browser would only scroll the page that it has.
            self._load("Page.navigate", url="about:blank")
        self._load("Page.navigate", url=path.as_uri() + fragment)
        return self.settled() if scripts else self

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def settled(self):
        self.js("new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))")
        return self

    def follow(self, selector):
        """Click the first such link, read what it leads to, and go Back."""
        click = f"document.querySelector({json.dumps(selector)}).click()"
        self._load("Runtime.evaluate", expression=click, userGesture=True)
        (words,) = self.texts("body")
        self._load("Runtime.evaluate", expression="history.back()")
        self.settled()
        return words

    def press(self, *keys):
        """Each is a key's name, such as "Tab" or "Shift+Tab"."""
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        for *shift, key in (each.split("+") for each in keys):
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            event |= {"modifiers": 8 if shift else 0, "text": "\r" if key == "Enter" else ""}
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, **event)

    def js(self, expression):
        options = {"returnByValue": True, "awaitPromise": True, "userGesture": True}
        answer = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        logged = [event["entry"] for event in self.seen("Log.entryAdded")]
        assert [entry for entry in logged if entry["level"] == "error"] == []
        assert self.seen("Runtime.exceptionThrown") == []
        return answer["result"].get("value")

    def each(self, selector, body):
        """Evaluate `body` with `node` as each element that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.js(f"{nodes}.map((node) => {body})")

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def visible(self, selector):
        return [words for words in self.each(selector, SEEN) if words is not None]

    def click(self, selector):
        assert self.each(selector, "node.click()"), f"nothing matches {selector}"

    def enter(self, selector, value):
        events = "['input', 'change'].map((name) => node.dispatchEvent(new Event(name)))"
        assert self.each(selector, f"(node.value = {json.dumps(value)}, {events})")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
