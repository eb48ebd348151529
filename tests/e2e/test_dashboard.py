"""The dashboard in Chromium, on the ledger of a demo, with its figures checked against the API."""

import re
import subprocess
from collections.abc import Iterator
from urllib.parse import quote

import pytest
from playwright.sync_api import Browser, Page, expect

from harness import Backend, Gauge, binary, chat_request, chat_stream
from harness.browser import card, open_page, rows, tile

TOKEN = "dashboard-test-token"
UNITS = {"ms": 1, "s": 1000, "%": 0.01, None: 1}
PAGES = ["Latency", "Cost", "Backends", "Tasks", "Requests", "Overview"]


@pytest.fixture(scope="module")
def gauge(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gauge]:
    ledger = str(tmp_path_factory.mktemp("dashboard") / "demo.db")
    free_ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    subprocess.run([binary(), "demo", "--seconds", "5", "--ledger", ledger, *free_ports], env={}, check=True)
    with (
        Backend(chat_stream()) as backend,
        Gauge("--backend", backend.url, ledger=ledger, env={"STREAMGAUGE_ADMIN_TOKEN": TOKEN}) as running,
    ):
        yield running


@pytest.fixture
def page(browser: Browser, gauge: Gauge) -> Iterator[Page]:
    """It fails the test if anything reaches the console, or is asked of another host."""
    problems = []
    with browser.new_context(http_credentials={"username": "anyone", "password": TOKEN}) as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda request: request.url.startswith(gauge.admin_url) or problems.append(request.url))
        page.goto(gauge.admin_url)
        yield page
    assert problems == []


def figure(text: str) -> object:
    """Equal to the first figure in a text, as far as its three digits go. Times are in milliseconds."""
    digits, unit = re.search(r"(\d[\d,.]*) ?(ms|s\b|%)?", text).groups()
    return pytest.approx(float(digits.replace(",", "")) * UNITS[unit], rel=0.011, abs=0.006 if unit == "ms" else 0)


def test_from_overview_to_task_to_request_the_figures_are_those_of_the_api(page: Page, gauge: Gauge) -> None:
    scorecard = gauge.get_when("/api/v1/scorecard?by=model")
    total = scorecard["total"]
    assert tile(page, "Requests").inner_text() == str(total["requests"])
    assert figure(tile(page, "Time to first token").inner_text()) == total["ttft_ms"]["p50"]
    assert figure(tile(page, "Cost per successful task").inner_text()) == float(total["cost_per_successful_task_usd"])
    for row, group in zip(rows(card(page, "Scorecard")), scorecard["groups"], strict=True):
        assert (row["model"], row["Requests"]) == (group["key"]["model"], str(group["requests"]))
        assert figure(row["Errors"]) == group["error_rate"]
        assert figure(row["TTFT p95"]) == group["ttft_ms"]["p95"]
        assert figure(row["Gap p50"]) == group["itl_ms"]["p50"]
        assert figure(row["Cost per success"]) == float(group["cost_per_successful_task_usd"])

    page.get_by_role("link", name="cheap-flaky").click()
    open_page(page, "Tasks")
    page.get_by_role("link", name="Most expensive").click()
    page.wait_for_url("**/tasks?where=model%3Dcheap-flaky&list=dearest")
    tasks = gauge.get_when(f"/api/v1/tasks?where={quote('model=cheap-flaky')}")["tasks"]
    task = max(tasks, key=lambda task: float(task["cost_usd"]))
    page.locator("tbody a").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {task['id']}")
    assert tile(page, "Verdict").inner_text() == task["verdict"]
    assert figure(tile(page, "Cost").inner_text()) == float(task["cost_usd"])
    assert figure(tile(page, "Duration").inner_text()) == task["duration_ms"]
    assert card(page, "Waterfall").get_by_role("link").count() == task["requests"]
    assert card(page, "Waterfall").get_by_text("Attempt 1").count() == task["attempts"]

    page.locator(".lane").filter(has=page.get_by_text("ok", exact=True)).get_by_role("link").first.click()
    page.wait_for_url("**/requests/*")
    record = gauge.record(re.search(r"/requests/([\w-]+)", page.url)[1])
    assert record["task_id"] == task["id"]
    assert figure(tile(page, "Time to first token").inner_text()) == record["first_token_ms"]
    assert figure(tile(page, "Cost").inner_text()) == float(record["cost_usd"])
    gaps = card(page, "Gaps between token events").locator(".reading").all_text_contents()
    assert [figure(gap.partition(":")[2]) for gap in gaps] == record["gaps_ms"]


def test_every_page_follows_the_colour_scheme_and_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 390, "height": 800})
    for name in PAGES:
        open_page(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
    for scheme, is_dark in [("light", False), ("dark", True)]:
        page.emulate_media(color_scheme=scheme)
        red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 128) == is_dark


def test_a_filter_can_be_set_and_removed_by_keyboard(page: Page) -> None:
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.name") == "where":
            break
    page.keyboard.type("label.team=tools\n")
    page.wait_for_url("**where=label.team%3Dtools*")
    assert [row["model"] for row in rows(card(page, "Scorecard"))] == ["cheap-flaky", "dear-reliable"]
    page.get_by_role("link", name="Remove the filter label.team=tools").press("Enter")
    expect(page.get_by_role("link", name="fast-starter")).to_be_visible()


def test_it_refreshes_itself_and_keeps_focus_scroll_and_what_was_typed(page: Page, gauge: Gauge) -> None:
    before = int(tile(page, "Requests").inner_text())
    page.get_by_label("Where").fill("half-typed")
    link = page.get_by_role("link", name="Failed tasks")
    link.focus()
    assert page.evaluate("scrollY") > 0
    place = link.bounding_box()["y"]
    gauge.ask(chat_request("fast-starter"))
    expect(tile(page, "Requests")).to_have_text(str(before + 1))
    expect(link).to_be_focused()
    expect(page.get_by_label("Where")).to_have_value("half-typed")
    assert link.bounding_box()["y"] == pytest.approx(place, abs=40)
