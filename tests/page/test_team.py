"""The page as a team uses it on call, on the store and queue of TEST_PAGE_SETTINGS."""

import json
import os
import re
import signal
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from in_browser import InBrowser
from playwright.sync_api import Locator, Route, expect
from provider import PASSWORD, Provider, free_port

from fleet import DATABASE, MODULE_SETTINGS, NETWORK, eventually

SLOW = "local/team/slow/one"
SLOW_CODE = """variable "zone" {}
resource "terraform_data" "many" {
  count            = 40
  triggers_replace = var.zone
}
resource "terraform_data" "last" {
  triggers_replace = [terraform_data.many]
  provisioner "local-exec" { command = var.zone == "north" ? "true" : "sleep 600" }
}
"""
EVENTS: list[dict[str, Any]] = []


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        EVENTS.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response_only(204)
        self.end_headers()


class TeamTest(InBrowser):
    provider: Provider

    @classmethod
    def prepare(cls) -> None:
        fleet, cls.provider = cls.fleet, Provider()
        cls.enterClassContext(cls.provider.running(fleet.folder / "gitea"))
        receiver = cls.enterClassContext(HTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        cls.addClassCleanup(receiver.shutdown)
        fleet.listen = f"127.0.0.1:{free_port()}"
        page = f"http://{fleet.listen}/"
        wanted = {"name": "trimtab", "redirect_uris": [page], "confidential_client": True}
        client = cls.provider.call("reviewer", "api/v1/user/applications/oauth2", wanted)
        issuer = cls.provider.call("reviewer", ".well-known/openid-configuration")["issuer"]
        grants = [{"group": "viewers", "role": "viewer"}, {"group": "approvers", "role": "approver"}]
        access = {"oidc": {"issuer": issuer, "client_id": client["client_id"]}, "grants": grants}
        (fleet.folder / "access.yaml").write_text(json.dumps(access))
        fleet.env |= {
            "TRIMTAB_ACCESS": "access.yaml",
            "TRIMTAB_OIDC_CLIENT_SECRET": client["client_secret"],
            "TRIMTAB_PUBLIC_URL": page,
            "TRIMTAB_NOTIFY": f"http://127.0.0.1:{receiver.server_port}",
        }

    def sites(self) -> tuple[str, ...]:
        return (self.url, self.provider.url)

    def sign_in(self, user: str, link: str) -> None:
        self.page.context.clear_cookies()
        self.page.goto(link)
        self.page.get_by_role("button", name="Use single sign-on").click()
        self.page.locator("#user_name").fill(user)
        self.page.locator("#password").fill(PASSWORD)
        self.page.keyboard.press("Enter")
        self.page.locator("#authorize-app").click()
        self.page.wait_for_url(link)

    def button(self, name: str) -> Locator:
        return self.view.get_by_role("button", name=name, exact=True)

    def hold(self, name: str, path: str, code: str) -> None:
        """Applies `code` in a source of its own, and then changes its variable."""
        source = self.fleet.folder / name
        (source / "code").mkdir(parents=True)
        (source / "code/main.tf").write_text(code)
        module = {
            "kind": "Module",
            "type": f"local/{path.split('/')[2]}",
            "terraform": "./code",
            **MODULE_SETTINGS,
        }
        for zone in ["north", "south"]:
            resource = {"kind": "Resource", "path": path, "spec": {"zone": zone}}
            (source / "all.json").write_text(json.dumps([{"kind": "Source", "name": name}, module, resource]))
            self.fleet.run("apply", name, "--wait", "--timeout", "110s")
        self.assertEqual(self.fleet.phase(path), "held")

    def test_a_viewer_sees_a_held_plan_and_an_approver_approves_follows_and_cancels_it(self) -> None:
        self.hold("slow", SLOW, SLOW_CODE)
        eventually("a notification", lambda: any(event.get("subject") == SLOW for event in EVENTS))
        told = next(event["data"] for event in EVENTS if event.get("subject") == SLOW)

        self.sign_in("stranger", told["link"])
        expect(self.view).to_contain_text("stranger has no role here")

        self.sign_in("watcher", told["link"])
        expect(self.view).to_contain_text("needs an approver")
        expect(self.view.locator(".changes li").first).to_be_in_viewport()
        expect(self.view.locator("dd").first).to_have_text(re.compile("^nothing is applied until [^(]*$"))
        expect(self.view.get_by_role("button")).to_have_count(0)
        session = {"authorization": "Bearer " + self.page.evaluate("sessionStorage['trimtab-token']")}
        route = f"{self.url}api/v1/resources/{SLOW}"
        self.assertEqual(
            self.page.request.post(
                f"{route}/approve", headers=session, data={"plan_id": told["plan_id"]}
            ).status,
            403,
        )
        self.page.get_by_role("button", name="Sign out").click()
        expect(self.view).to_contain_text("Use single sign-on")
        self.assertEqual(self.page.request.get(route, headers=session).status, 401)

        self.sign_in("reviewer", told["link"])
        expect(self.view.get_by_role("row", name="forces replacement").last).to_contain_text(
            re.compile("north.*south")
        )
        dialog = self.page.get_by_role("dialog")
        sent: list[Route] = []
        self.page.route("**/approve", lambda route: sent.append(route))
        self.button("Approve").click()
        dialog.get_by_role("button", name="Approve").click()
        expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
        self.page.keyboard.press("Escape")
        expect(dialog).to_contain_text("Sent")
        sent[0].continue_()
        self.button("Follow").click()
        expect(self.view.locator("#live")).to_contain_text("terraform_data.last: Creating")
        self.picture("following")
        self.button("Cancel run").click()
        dialog.get_by_label("Reason").fill("too slow")
        dialog.get_by_role("button", name="Cancel run").click()
        expect(self.view.locator(".reason")).to_contain_text("cancelled by reviewer: too slow")
        expect(self.view.locator("#live")).to_have_count(0)

        self.page.get_by_role("link", name="Activity").click()
        rows = self.view.get_by_role("row", name=SLOW)
        for newest_first, text in enumerate(
            ["cancelled by reviewer", "cancelling run .* by reviewer", "approved .* by reviewer", "held"]
        ):
            expect(rows.nth(newest_first)).to_contain_text(re.compile(text))
        sign_ins = [re.compile("by reviewer.*as approver"), re.compile("by watcher.*as viewer")]
        expect(self.view.get_by_role("row", name="sign-in")).to_have_text(sign_ins)
        self.picture("activity")

    def test_a_frozen_server_is_warned_of_while_the_age_counts_up(self) -> None:
        self.open("")
        expect(self.view).to_contain_text("aws/prod-eu")
        os.kill(self.fleet.pids["serve"], signal.SIGSTOP)
        try:
            expect(self.page.locator("#alert")).to_contain_text(re.compile("has not answered for [5-7]s"))
            expect(self.page.locator("#freshness")).to_contain_text(re.compile(r"read 1\ds ago"))
        finally:
            os.kill(self.fleet.pids["serve"], signal.SIGCONT)
        expect(self.page.locator("#alert")).to_be_empty()

    def test_focus_never_passes_to_the_button_of_another_plan(self) -> None:
        path = "local/a/first/one"
        self.hold("first", path, SLOW_CODE.replace("40", "1").replace("sleep 600", "true"))
        self.open("plans")
        self.view.locator("section", has_text=path).get_by_role("button").focus()
        self.fleet.run("approve", path, "--plan", self.fleet.run("why", path)["plan_id"])
        expect(self.view).not_to_contain_text(path)
        expect(self.view.locator(":focus")).to_have_count(0)

    def test_run_all_again_runs_what_it_confirmed_and_says_what_will_wait(self) -> None:
        first, second, late = (f"aws/tools/bucket/data-{number}" for number in [71, 72, 73])
        for path in [first, second]:
            self.fleet.run("pause", path)
        self.open("resources?phase=paused&glob=**/data-7*")
        expect(self.view.locator("tbody tr")).to_have_count(2)
        self.button("Run all again").click()
        expect(self.page.get_by_role("dialog")).to_contain_text("The request of 2 resources will wait")
        self.fleet.run("pause", late)
        self.page.get_by_label("Your name").fill("on-call")
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("status")).to_have_text("Requested 2 runs, of which 2 will wait.")
        expect(self.view.locator(".badge.requested")).to_have_count(2)
        self.view.get_by_role("link", name=first).click()
        expect(self.view.locator("dl")).to_contain_text("Waiting request")

    def test_a_problem_says_what_it_hits_and_its_letters_are_counted_once_each(self) -> None:
        self.open("")
        problem = self.view.get_by_role("row", name="StorageQuotaExceeded")
        expect(problem).to_contain_text(
            "aws/rds in aws/prod-eu, aws/prod-us. 2 more resources waiting behind"
        )
        problem.get_by_role("link").click()
        self.confirm("Run all again", verb_in_dialog="Run again")
        tab = self.page.get_by_role("link", name="Dead letters")
        expect(tab).to_contain_text(re.compile(r"\d"))
        tab.click()
        group = self.view.locator("section", has_text="StorageQuotaExceeded")
        group.get_by_text(re.compile("8 letters of 4 resources, the latest")).click()
        expect(group.locator("tbody tr")).to_have_text([re.compile("ago, 2 times")] * 4)

    def test_a_pause_and_an_old_error_are_named_on_a_running_resource(self) -> None:
        path, held = "aws/stage/service/checkout", self.fleet.folder / "hold-checkout"
        held.touch()
        self.addCleanup(held.unlink)
        self.fleet.run("request", path)
        eventually("it runs", lambda: self.fleet.phase(path) == "running")
        self.open(f"resources/{path}")
        expect(self.view.locator("dl")).to_contain_text("Last run's error")
        expect(self.view).to_contain_text("Log of an earlier run")
        self.button("Pause").click()
        glob = self.page.get_by_label("Glob")
        glob.fill("aws/stgae/**")
        expect(self.page.get_by_role("dialog")).to_contain_text("matches no resource")
        glob.fill(path)
        expect(self.page.get_by_role("dialog")).to_contain_text("matches 1 resource")
        self.page.get_by_label("Your name").fill("on-call")
        self.page.keyboard.press("Enter")
        expect(self.view.locator("h1 .badge")).to_have_text(["running", "paused"])
        expect(self.button("Resume")).to_be_visible()

    def test_search_takes_part_of_a_glob_and_back_returns_to_the_same_place(self) -> None:
        self.open("resources?phase=parked")
        search, rows = self.page.get_by_label("Search"), self.view.locator("tbody tr")
        search.fill("aws/stage/*")
        expect(self.view).to_contain_text("The phase filter hides 10 more")
        self.view.get_by_role("link", name="Show every phase").click()
        expect(rows).to_have_count(10)
        search.fill("data-* tools")
        expect(rows).to_have_count(90)
        expect(rows.nth(2)).to_contain_text("bucket/data-2ready")
        last = rows.last.get_by_role("link")
        last.click()
        expect(self.view).to_contain_text("Timeline")
        self.page.go_back()
        expect(last).to_be_in_viewport()

    def test_a_long_timeline_says_where_it_stops_and_times_are_local(self) -> None:
        path = "aws/tools/bucket/data-5"
        for _ in range(26):
            for action in ["pause", "resume"]:
                self.page.request.post(
                    f"{self.url}api/v1/{action}",
                    headers={"authorization": f"Bearer {self.fleet.env['TRIMTAB_API_TOKEN']}"},
                    data={"glob": path},
                )
        self.open(f"resources/{path}")
        expect(self.view).to_contain_text("These are the latest 50")
        self.view.get_by_role("link", name="Show older").click()
        expect(self.view.locator(".timeline li")).to_have_count(53)
        expect(self.view.locator("dd").first).to_contain_text("GMT+9")

    def test_a_phone_shows_reasons_every_tab_and_the_resources_own_node(self) -> None:
        self.page.set_viewport_size({"width": 390, "height": 1400})
        self.open("resources?search=prod-eu+rds")
        expect(self.view.get_by_role("row", name=DATABASE).locator("td").last).to_be_in_viewport(ratio=1)
        expect(self.page.get_by_role("link", name="Dead letters")).to_be_in_viewport(ratio=1)
        self.picture("phone-list")
        self.page.get_by_role("link", name="Activity").click()
        cells = self.view.locator(".activity tbody tr").first.locator("td")
        expect(cells).to_have_count(4)
        self.assertTrue(cells.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth + 1)"))
        self.page.goto(f"{self.url}#/resources/aws/prod-eu/service/checkout")
        expect(self.view.locator(".node[aria-current]")).to_be_in_viewport(ratio=1)
        expect(self.view.locator(f'.node[href$="{NETWORK}"]')).to_be_attached()
        self.picture("phone-resource")
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 390)


if __name__ == "__main__":
    unittest.main(defaultTest="TeamTest")
