"""A real headless browser, driven over WebDriver, that can reach only loopback."""

import base64
import http.client
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

from tests.support.cluster import eventually
from tests.support.tools import CHROMIUM, FIREFOX, FIREFOX_LIBRARIES, GECKODRIVER

_FIREFOX_SERVICES = (
    "app.normandy.enabled",
    "app.update.auto",
    "browser.region.update.enabled",
    "browser.safebrowsing.downloads.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "dom.push.connection.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.proxy.allow_bypass",
    "network.proxy.failover_direct",
    "toolkit.telemetry.enabled",
)

TAB, ENTER = "\ue004", "\ue007"


class Browser:
    def __init__(self, port, capabilities):
        self._port, self._session = port, ""
        self._session = "/" + self._ask("", capabilities={"alwaysMatch": capabilities})["sessionId"]

    def _ask(self, path, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)
        try:
            content = json.dumps(body) if method == "POST" else None
            connection.request(
                method, f"/session{self._session}{path}", content, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            value = json.load(response)["value"]
        finally:
            connection.close()
        assert response.status == 200, value
        return value

    def open(self, url, width=1200, height=900):
        self._ask("/window/rect", width=width, height=height)
        self._ask("/url", url=url)

    def evaluate(self, expression, *arguments):
        return self._ask("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        """Of the elements that can be seen, with runs of white space as one space."""
        found = "[...document.querySelectorAll(arguments[0])].filter(each => each.checkVisibility())"
        texts = self.evaluate(found + ".map(each => each.innerText)", selector)
        return [" ".join(text.split()) for text in texts or ()]  # none while a page is being left

    def click(self, selector):
        (element,) = self._ask("/element", using="css selector", value=selector).values()
        self._ask(f"/element/{element}/click")

    def press(self, *keys):
        """Each is text, or a key such as TAB. They go to whatever has the focus."""
        strokes = [{"type": way, "value": key} for key in "".join(keys) for way in ("keyDown", "keyUp")]
        self._ask("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def screenshot(self):
        return base64.b64decode(self._ask("/screenshot", "GET"))

    def close(self):
        self._ask("", "DELETE")


def _chromium(proxy_port, is_dark):
    arguments = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
        f"--proxy-server=127.0.0.1:{proxy_port}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--blink-settings=preferredColorScheme={0 if is_dark else 1}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it does not start as root otherwise
    ]
    return ["chromedriver", "--port=0"], {"goog:chromeOptions": {"binary": CHROMIUM, "args": arguments}}


def _firefox(programs, proxy_port, is_dark):
    preferences = {
        **dict.fromkeys(_FIREFOX_SERVICES, False),
        **dict.fromkeys(("network.proxy.http", "network.proxy.ssl"), "127.0.0.1"),
        **dict.fromkeys(("network.proxy.http_port", "network.proxy.ssl_port"), proxy_port),
        "network.proxy.type": 1,
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "layout.css.prefers-color-scheme.content-override": 0 if is_dark else 1,
    }
    binary = next(programs[FIREFOX].glob("FirefoxApp/**/firefox"))
    options = {"binary": str(binary), "args": ["-headless"], "prefs": preferences}
    driver = [programs[GECKODRIVER] / "geckodriver", "--port=0", "--websocket-port=0"]
    return driver, {"moz:firefoxOptions": options}


@contextmanager
def headless_browser(programs, folder, *, is_dark=False):
    log = folder / "driver.log"
    with socket.socket() as dead_end, log.open("wb") as output:
        dead_end.bind(("127.0.0.1", 0))  # the proxy for every other host, which never listens
        port = dead_end.getsockname()[1]
        command, capabilities = _chromium(port, is_dark) if CHROMIUM else _firefox(programs, port, is_dark)
        env = os.environ | {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
        if not CHROMIUM:
            libraries = (programs[package].parent / "lib" for package in (*FIREFOX_LIBRARIES, FIREFOX))
            env["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
        driver = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)
        try:
            announced = r"(?:Listening on 127.0.0.1:|successfully on port )(\d+)\D"
            browser = Browser(int(eventually(lambda: re.search(announced, log.read_text()))[1]), capabilities)
            try:
                yield browser
            finally:
                browser.close()
        finally:
            os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()
