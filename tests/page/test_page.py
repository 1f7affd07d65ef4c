"""Each view of the page, on SQLite. `tests/run page` runs it."""

import re
import unittest

from in_browser import InBrowser
from playwright.sync_api import expect

from fleet import DATABASE, MARKUP, NETWORK, NOISY, PASSWORD, RELEASE, eventually


class PageTest(InBrowser):
    def test_a_first_look_leads_from_the_overview_to_the_log_of_a_failure(self) -> None:
        self.open("")
        expect(self.view.get_by_role("heading", level=1)).to_have_text("135 resources in 5 accounts")
        self.picture("overview")
        self.view.get_by_role("row", name="StorageQuotaExceeded").get_by_role("link").click()
        self.view.get_by_role("link", name=DATABASE).click()
        expect(self.view.locator(".log")).to_contain_text(f"Apply {DATABASE}")
        expect(self.view.locator(".timeline li").first).to_contain_text("Apply of generation 1")
        self.picture("resource")

    def test_a_wrong_token_shows_nothing_and_signing_out_hides_all(self) -> None:
        self.open("", token="wrong")
        expect(self.view).to_contain_text("not this server's token")
        self.picture("sign-in")
        self.open("")
        expect(self.view).to_contain_text("aws/prod-eu")
        self.page.get_by_role("button", name="Sign out").click()
        expect(self.page.get_by_label("API token")).to_be_visible()
        self.assertNotIn("prod-eu", self.page.content())

    def test_search_takes_words_or_a_glob_and_a_long_list_has_pages(self) -> None:
        self.open("resources")
        rows = self.view.locator("tbody tr")
        expect(rows).to_have_count(100)
        self.picture("resources")
        self.view.get_by_role("link", name="Next page").click()
        expect(rows).to_have_count(35)
        self.page.keyboard.type("/STAGE registry")
        expect(rows).to_have_text([re.compile("aws/stage/service/checkout")])
        self.page.get_by_label("Search").fill("*/*/vpc/*")
        expect(rows).to_have_count(4)

    def test_the_graph_has_parents_to_the_left_and_leads_to_them(self) -> None:
        self.open("resources/aws/prod-eu/service/checkout")
        expect(self.view.locator(".node")).to_have_count(5)
        expect(self.view.locator(".edge")).to_have_count(5)
        self.page.emulate_media(color_scheme="dark")
        self.picture("graph-dark")
        network, database = (self.view.locator(f'.node[href$="{path}"]') for path in [NETWORK, DATABASE])
        left, right = network.bounding_box(), database.bounding_box()
        assert left and right
        self.assertLess(left["x"] + left["width"], right["x"])
        network.click()
        expect(self.view.get_by_role("heading", level=1)).to_contain_text(NETWORK)

    def test_markup_is_shown_as_text_and_a_sensitive_output_not_at_all(self) -> None:
        self.open(f"resources/{NOISY}")
        expect(self.view.locator(".log")).to_contain_text(MARKUP)
        expect(self.view.locator("img, script")).to_have_count(0)
        expect(self.view.get_by_role("row", name="password")).to_contain_text("<sensitive>")
        self.assertNotIn(PASSWORD, self.page.content())

    def test_a_run_appears_without_a_reload_and_names_who_asked(self) -> None:
        self.open("resources/aws/tools/bucket/data-2")
        self.confirm("Run again")
        expect(self.view.locator(".timeline li.ready")).to_have_count(2)
        expect(self.view.locator(".timeline")).to_contain_text("incident 12 (by on-call")
        self.fleet.run("request", "aws/tools/bucket/data-2")
        expect(self.view.locator(".timeline li.ready")).to_have_count(3)

    def test_a_pause_is_listed_with_who_and_why_until_it_is_resumed(self) -> None:
        path = "aws/tools/bucket/data-3"
        self.open(f"resources/{path}")
        self.confirm("Pause")
        self.assertEqual(self.fleet.phase(path), "paused")
        self.page.get_by_role("link", name="Pauses").click()
        expect(self.view.get_by_role("row", name=path)).to_contain_text(re.compile("incident 12.*on-call"))
        self.picture("pauses")
        self.confirm("Resume")
        expect(self.view).to_contain_text("Nothing is paused")
        self.assertEqual(self.fleet.phase(path), "ready")

    def test_a_button_ends_or_exempts_from_its_own_pause_alone(self) -> None:
        path, other, glob = "aws/tools/bucket/data-81", "aws/tools/bucket/data-82", "aws/tools/bucket/data-8*"
        self.fleet.run("pause", path, "--reason", "corrupt")
        self.fleet.run("pause", glob, "--reason", "freeze")
        self.open(f"resources/{path}")
        pauses = self.view.locator("table.pauses tbody tr")
        self.confirm("Resume", pauses.filter(has_text="corrupt"))
        expect(self.page.locator("#notice")).to_contain_text(re.compile("freeze.*still holds"))
        expect(pauses).to_have_count(1)
        self.assertEqual(self.fleet.phase(path), "paused")
        self.confirm("Exempt")
        self.assertEqual([self.fleet.phase(path), self.fleet.phase(other)], ["ready", "paused"])
        self.page.get_by_role("link", name="Pauses").click()
        expect(self.view.get_by_role("row", name=path)).to_contain_text(f"exception to {glob}")
        self.confirm("Resume")
        expect(self.view).to_contain_text("Nothing is paused")

    def test_an_approved_plan_is_applied(self) -> None:
        self.open("plans")
        expect(self.view.locator(".changes li").first).to_contain_text("replace terraform_data.release")
        forcing = self.view.get_by_role("row", name="forces replacement")
        expect(forcing).to_contain_text(re.compile("north.*south"))
        expect(self.view.locator(".edits")).to_contain_text('spec.zone: "north" → "south"')
        self.picture("plans")
        self.confirm("Approve")
        expect(self.view).to_contain_text("No plan waits")
        eventually("it is applied", lambda: self.fleet.phase(RELEASE) == "ready")

    def test_a_followers_error_is_on_the_overview(self) -> None:
        with self.fleet.process("follow", "absent.git", "--branch", MARKUP[:4]):
            self.open("")
            expect(self.view.get_by_role("row", name="failing")).to_contain_text("git fetch failed")
            expect(self.view.locator(".followers")).to_contain_text("<img of absent.git")
            self.picture("followers")

    def test_redriving_a_group_runs_its_resources_again(self) -> None:
        self.open("dead-letters")
        group = self.view.locator("section", has_text="StorageQuotaExceeded")
        group.get_by_text("4 letters").click()
        expect(group.get_by_role("link", name=DATABASE)).to_be_visible()
        self.picture("dead-letters")
        self.confirm("Redrive", within=group)
        expect(self.page.get_by_role("status")).to_have_text("Redrove 4 dead letters.")
        eventually("it ran again", lambda: len(self.fleet.run("history", DATABASE)) == 2)

    def test_the_page_says_when_it_is_no_longer_live_and_recovers(self) -> None:
        self.open("")
        expect(self.view).to_contain_text("aws/prod-eu")
        self.page.context.set_offline(True)
        expect(self.page.get_by_role("alert")).to_contain_text("Not up to date")
        self.page.set_viewport_size({"width": 420, "height": 800})
        self.picture("stale-narrow")
        self.page.context.set_offline(False)
        expect(self.page.locator("#alert")).to_be_empty()


if __name__ == "__main__":
    unittest.main(defaultTest="PageTest")
