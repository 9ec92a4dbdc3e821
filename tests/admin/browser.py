"""Chromium, driven through chromedriver's WebDriver protocol."""

import asyncio
import base64
import os
import re
import shutil
import subprocess

import httpx
import pytest

WIDTH = 1280
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    f"--window-size={WIDTH},900",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __enter__(self):
        chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (chromium and driver):
            pytest.skip("needs chromium and chromedriver on PATH")
        self._driver = subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True)
        try:
            lines = (re.search(r"successfully on port (\d+)", line) for line in self._driver.stdout)
            self._url = f"http://127.0.0.1:{next(filter(None, lines))[1]}/session"
            wishes = {
                "goog:chromeOptions": {"binary": chromium, "args": _FLAGS},
                "goog:loggingPrefs": {"browser": "ALL"},
            }
            self._url += "/" + self._post("", capabilities={"alwaysMatch": wishes})["sessionId"]
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_):
        try:
            httpx.delete(self._url, timeout=30, trust_env=False)
        finally:
            self._stop()

    def _stop(self):
        self._driver.terminate()
        self._driver.wait()
        self._driver.stdout.close()

    def _post(self, path, **body):
        answer = httpx.post(self._url + path, json=body, timeout=90, trust_env=False)
        assert answer.status_code == 200, answer.text
        return answer.json()["value"]

    async def _ask(self, path, **body):
        """In a thread, because the page's server shares the test's event loop."""
        return await asyncio.to_thread(self._post, path, **body)

    async def open(self, url):
        await self._ask("/url", url=url)

    async def click(self, selector):
        (element,) = (await self._ask("/element", using="css selector", value=selector)).values()
        await self._ask(f"/element/{element}/click")

    async def value(self, expression):
        return await self._ask("/execute/sync", script=f"return {expression}", args=[])

    async def console(self):
        return [entry["message"] for entry in await self._ask("/se/log", type="browser")]

    async def screenshot(self, height):
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": height, "scale": 1}
        params = {"clip": clip, "captureBeyondViewport": True}
        shot = await self._ask("/goog/cdp/execute", cmd="Page.captureScreenshot", params=params)
        return base64.b64decode(shot["data"])
