"""Finding things in the dashboard: in Chromium, on a ledger in PostgreSQL, and under a path prefix behind nginx."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlparse

import pytest
from playwright.sync_api import expect

from harness import Backend, Gauge, chat_request, chat_stream, json_reply
from harness.browser import card, open_page, rows, tile
from harness.nginx import nginx
from postgres import postgres_fixture  # noqa: F401

LONG = "organisation/a-very-long-name-for-a-fine-tuned-model-with-its-date-2026-03-01-"
MODELS = [LONG + "a", LONG + "b", "two  spaces", "=1+1"]
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PHONE = {"width": 390, "height": 800}
CONFIG = """
timezone = "Asia/Kolkata"
backends.engine.url = "{url}"
routes = [{{ max_attempts = 1 }}]
tenants.acme = {{ key_env = "KEY", labels = {{ team = "search" }} }}
prices.m = {{ input = 1, output = 10 }}
"""


@pytest.fixture(scope="module")
def gauge(postgres):
    """It has a task of 310 requests that uses two models, 140 failures, and a request for each odd name."""

    def answer(received):
        if b"too long" in received.body:
            return json_reply(400, {"error": {"message": "No."}})
        return chat_stream(model=json.loads(received.body)["model"])

    with (
        Backend(answer) as backend,
        Gauge(config=CONFIG.format(url=backend.url), ledger=postgres.new_database(), env={"KEY": "sk-acme"}) as gauge,
    ):

        def ask(model, content="When is low tide?", **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return gauge.ask(chat_request(model, content), headers=headers | {"authorization": "Bearer sk-acme"})

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda step: ask("m" if step else "free", f"Step {step}", x_task_id="long"), range(310)))
            list(pool.map(lambda number: ask("m", f"Prompt {number} is too long"), range(140)))
        for model in MODELS:
            ask(model)
        gauge.traced = gauge.record(ask("m", traceparent=f"00-{TRACE}-00f067aa0ba902b7-01"))
        gauge.get_when("/api/v1/scorecard", lambda scorecard: scorecard["total"]["requests"] == 455)
        yield gauge


@pytest.fixture(scope="module")
def address(gauge):
    with nginx(f"location /tools/gauge/ {{ proxy_pass {gauge.admin_url}/; }}") as port:
        yield f"http://127.0.0.1:{port}/tools/gauge/"


@pytest.fixture
def page(browser, address):
    """It fails the test if a script fails, or if anything is asked for outside the prefix."""
    problems = []
    with browser.new_context(has_touch=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))
        page.goto(address)
        yield page
    assert problems == []


def downloaded(section):
    with section.page.expect_download() as download:
        section.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def apply(page, **fields):
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(text)
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()


def test_one_box_finds_any_id_and_its_tenant(page, gauge):
    request_id = gauge.traced["id"]
    for text, heading in [(" long ", "Task long"), (TRACE, "Request"), ("…" + request_id[-8:], "Request")]:
        with page.expect_navigation():
            page.get_by_label("Search").fill(text)
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    assert request_id in page.url
    page.get_by_role("link", name="JSON").click()
    assert "first_token_ms" in page.content()


def test_a_list_pages_to_its_end_sorts_and_downloads_whole(page, address):
    page.goto(address + "requests?list=failed")
    seen = []
    for length in 50, 50, 40:
        expect(page.locator("tbody tr")).to_have_count(length)
        seen += page.locator("tbody td:first-child code").evaluate_all("codes => codes.map(code => code.title)")
        if length == 50:
            with page.expect_navigation():
                page.get_by_role("link", name="Next page").click()
    expect(page.get_by_role("link", name="Next page")).to_have_count(0)
    assert len(set(seen)) == 140
    assert [row["Request"] for row in downloaded(page.locator("main"))] == seen

    for order in "descending", "ascending":
        page.get_by_role("link", name="Total").click()
        expect(page.get_by_role("columnheader", name="Total")).to_have_attribute("aria-sort", order)
        totals = [float(row["Total (ms)"]) for row in downloaded(page.locator("main"))]
        assert len(totals) == 140 and totals == sorted(totals, reverse=order == "descending")


def test_a_task_is_listed_under_each_of_its_models_and_pages_past_300_requests(page, address):
    page.goto(address + "tasks?where=model%3Dfree")
    page.get_by_role("link", name="long", exact=True).click()
    page.get_by_role("link", name="Next page").first.click()
    expect(card(page, "Requests").locator("tbody tr")).to_have_count(10)
    expect(card(page, "Waterfall").get_by_role("link", name="Call 310")).to_be_visible()
    assert len(downloaded(card(page, "Requests"))) == 310


def test_a_table_stays_sorted_through_a_refresh_and_its_download_is_exact_and_harmless(page, gauge):
    open_page(page, "Cost")
    table = card(page, "Cost per success")
    table.get_by_role("button", name="Requests").click()
    expect(page.locator("footer")).not_to_have_text(page.locator("footer").inner_text())
    assert rows(table)[0]["model"] == "m"
    table.get_by_role("button", name="Requests").click()
    assert rows(table)[-1]["model"] == "m"

    by_model = {row["model"]: row for row in downloaded(table)}
    cost = gauge.get_when("/api/v1/scorecard?where=model%3Dm")["total"]["cost_usd"]
    assert (by_model["m"]["Requests"], by_model["m"]["Spend (USD)"]) == ("450", cost)
    assert (by_model["'=1+1"]["Spend (USD)"], by_model["'=1+1"]["Spend note"]) == ("", "unpriced")


def test_filters_forgive_and_going_back_restores_the_form_and_leaves_live_off(page):
    page.get_by_label("Live").uncheck()
    printed = re.search(r"As of (.+? IST)", page.locator("footer").inner_text())[1]
    apply(page, Since="this month", Until=printed, Where="modle = m")
    expect(page.get_by_role("alert")).to_contain_text("is not a dimension")
    expect(page.get_by_label("Where")).to_have_value("modle = m")
    assert "modle" not in page.get_by_role("link", name="Latency").get_attribute("href")

    apply(page, Since="1h", Until="", Where="outcome != ok")
    assert tile(page, "Requests").inner_text() == "140"
    page.get_by_role("combobox", name="By").select_option("label.team")
    apply(page, Since="2h", Zone="Pacific/Auckland")
    assert [row["label.team"] for row in rows(card(page, "Scorecard"))] == ["search"]
    expect(page.locator("footer")).to_contain_text("Times are in Pacific/Auckland")

    page.go_back()
    expect(page.get_by_label("Since")).to_have_value("1h")
    expect(page.get_by_role("combobox", name="By")).to_have_value("model")
    expect(page.get_by_label("Live")).to_be_enabled()
    expect(page.get_by_label("Live")).not_to_be_checked()
    page.get_by_role("link", name="Last month").click()
    expect(page.locator("main")).to_contain_text(re.compile(r"From \S+-01 00:00:00 IST to \S+-01 00:00:00 IST"))


def test_dragging_across_a_chart_opens_that_time(page):
    page.get_by_label("Live").uncheck()
    steps = card(page, "Output tokens").locator(".reading")
    bounds = [steps.first.get_attribute("data-since"), steps.last.get_attribute("data-until")]
    steps.first.hover()
    page.mouse.down()
    steps.last.hover()
    with page.expect_navigation():
        page.mouse.up()
    parameters = parse_qs(urlparse(page.url).query)
    assert parameters["since"] + parameters["until"] == bounds
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_phone_shows_whole_names_beside_their_figures_and_a_charts_figures_on_a_tap(page, address):
    page.set_viewport_size(PHONE)
    page.get_by_label("Live").uncheck()
    table = card(page, "Scorecard")
    assert set(MODELS) < {row["model"] for row in rows(table)}
    table.locator(".scroll").evaluate("table => table.scrollLeft = 9999")
    for name in table.locator("tbody bdi").all():
        assert name.evaluate("name => name.scrollWidth <= name.clientWidth && name.getBoundingClientRect().x > 0")
    card(page, "Output tokens").locator(".reading").first.tap()
    expect(page.locator(".readout")).to_contain_text("All requests")

    page.goto(address + "task?id=long&rows=3")
    summaries = card(page, "Waterfall").locator(".lane > svg + div")
    fits = "cell => cell.scrollWidth <= cell.clientWidth && cell.getBoundingClientRect().right < 390"
    assert set(summaries.evaluate_all(f"cells => cells.map({fits})")) == {True}
