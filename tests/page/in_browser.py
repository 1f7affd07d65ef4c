"""What the page's tests share: a fleet and real Chromium. TEST_SCREENSHOTS names a folder for pictures."""

import os
import tempfile
import unittest
from pathlib import Path

from playwright.sync_api import Browser, Locator, expect, sync_playwright

from fleet import TOKEN, Fleet, eventually

# The bound only turns a hang into a failure.
PATIENCE_MS = 60_000


class InBrowser(unittest.TestCase):
    """The tests share one fleet, so each changes only resources that no other looks at."""

    fleet: Fleet
    url: str
    browser: Browser

    @classmethod
    def prepare(cls) -> None:
        """Runs before the fleet is declared."""

    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.fleet = Fleet(folder, Path(os.environ["TEST_TRIMTAB"]))
        cls.fleet.run("init")
        cls.prepare()
        cls.fleet.hold_a_plan()
        cls.fleet.declare()
        cls.fleet.run("apply", "source")
        cls.enterClassContext(cls.fleet.process("worker"))
        at_rest = {"ready", "parked", "blocked", "held", "retrying"}
        eventually("all has run", lambda: {row["phase"] for row in cls.fleet.run("status")} == at_rest)
        cls.url = cls.enterClassContext(cls.fleet.serving())
        chromium = cls.enterClassContext(sync_playwright()).chromium
        cls.browser = chromium.launch(executable_path=os.environ["TEST_CHROMIUM"], args=["--disable-quic"])
        cls.addClassCleanup(cls.browser.close)
        expect.set_options(timeout=PATIENCE_MS)

    def setUp(self) -> None:
        self.page = self.browser.new_page(
            viewport={"width": 1200, "height": 760}, timezone_id="Asia/Tokyo", locale="en-US"
        )
        self.addCleanup(self.page.close)
        self.page.set_default_timeout(PATIENCE_MS)
        self.view = self.page.get_by_role("main")
        self.faults: list[str] = []
        self.requested: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("request", lambda request: self.requested.append(request.url))

    def tearDown(self) -> None:
        # Chromium reports each 401, and advises a user name beside the token.
        expected = ("Failed to load resource", "[DOM] ")
        self.assertEqual([fault for fault in self.faults if not fault.startswith(expected)], [])
        self.assertEqual([url for url in self.requested if not url.startswith(self.sites())], [])

    def sites(self) -> tuple[str, ...]:
        return (self.url,)

    def open(self, route: str, token: str = TOKEN) -> None:
        self.page.goto(f"{self.url}#/{route}")
        self.page.get_by_label("API token").fill(token)
        self.page.get_by_role("button", name="Sign in", exact=True).click()

    def confirm(self, verb: str, within: Locator | None = None, verb_in_dialog: str = "") -> None:
        (within or self.view).get_by_role("button", name=verb).click()
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_label("Reason").fill("incident 12")
        dialog.get_by_label("Your name").fill("on-call")
        self.picture(f"confirm-{verb}")
        dialog.get_by_role("button", name=verb_in_dialog or verb).click()
        expect(dialog).to_be_hidden()

    def picture(self, name: str) -> None:
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            store = self.page.get_by_text("sqlite://")
            store.evaluate_all("all => all.forEach(one => one.textContent = 'sqlite://.trimtab/trimtab.db')")
            self.page.screenshot(path=f"{folder}/{name}.png")
