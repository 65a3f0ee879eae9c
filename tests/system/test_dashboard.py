"""The dashboard and /docs in a real Chromium, found on PATH."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from service import READ_TOKEN, TOKENS, Service, StartService
from web import Reply, Server

HOSTILE = (
    "</text></svg><script>alert(1)</script><img src=x onerror=alert(1)>\"'&%2F?#`/.." + "W" * 90
)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "install chromium"
        quiet = ["--disable-background-networking", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test on a dialog, an error in the page, or a request to another host."""
    context = browser.new_context(http_credentials={"username": "any", "password": READ_TOKEN})
    page, faults = context.new_page(), []
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("pageerror", lambda error: faults.append(error.message))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda sent: None if sent.url.startswith(local) else faults.append(sent.url))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def demo(start_service: StartService) -> Service:
    return start_service("--demo", env=TOKENS)


def test_the_demo_shows_its_load_pools_changes_and_frontier(demo: Service, page: Page) -> None:
    page.goto(demo.url)
    expect(page.get_by_role("row").filter(has_text="No load yet")).to_have_count(2)
    page.get_by_role("link", name="demo-live").click()
    expect(page.locator(".node")).to_have_count(2)
    expect(page.locator(".node.bottleneck")).to_have_count(1)
    load = page.get_by_label("Load against capacity").locator("polyline.series-0")
    assert len((load.get_attribute("points") or "").split()) > 50
    # The bursts were absorbed, so both variants are drawn.
    expect(page.locator(".legend").last).to_have_text("bert-6lbert-large")
    expect(page.locator("section", has_text="The last changes")).to_contain_text(
        "requests a second"
    )

    page.get_by_role("spinbutton").fill("900")
    page.get_by_role("button", name="Plan").click()
    plans = demo.get("/v1/pipelines/demo-live/frontier?rate_rps=900&deployed=true").json()["plans"]
    costs = [f"{plan['cost_per_hour']:g}" for plan in plans]
    expect(page.locator("#frontier td:nth-child(3)")).to_have_text(costs)


def test_a_model_has_a_dot_for_each_measurement(demo: Service, page: Page) -> None:
    page.goto(f"{demo.url}/ui/models")
    page.get_by_role("link", name="bert-large").click()
    chart = page.get_by_label("ms a batch")
    expect(chart.locator("circle")).to_have_count(9)
    expect(chart.locator("polyline")).to_have_count(3)


def test_a_replayed_file_scores_as_in_the_api(demo: Service, page: Page, tmp_path: Path) -> None:
    trace = tmp_path / "trace.csv"
    trace.write_text("t_s,requests\n0,24000\n60,90000\n120,30000\n")
    replay = demo.post("/v1/pipelines/demo/replays", trace.read_text()).json()
    page.goto(f"{demo.url}/ui/pipelines/demo/replay")
    page.get_by_label("Your trace").set_input_files(trace)
    page.get_by_role("button", name="Replay the file").click()

    scores = [replay["summary"], *replay["baselines"].values()]
    costs = [f"{score['cost_per_hour']:.2f}" for score in scores]
    expect(page.locator("#scores td:nth-child(3)")).to_have_text(costs)


def test_hostile_names_stay_text_and_fit_a_phone(service: Service, page: Page) -> None:
    run = {"model": HOSTILE, "hardware": HOSTILE, "input": HOSTILE, "batch": 1, "latency_ms": 5}
    stages = [{"name": HOSTILE, "variants": [HOSTILE], "input": HOSTILE}]
    resources = {
        "hardware": [{"name": HOSTILE, "cost_per_hour": 1}],
        "measurements": [run],
        "pipelines": [{"name": HOSTILE, "slo": {"latency_ms": 50}, "stages": stages}],
    }
    service.post("/v1/apply", resources).ok()
    service.post(f"/v1/pipelines/{quote(HOSTILE, safe='')}/observations", {"rate_rps": 90}).ok()
    page.set_viewport_size({"width": 390, "height": 800})

    def check() -> None:
        expect(page.locator("main")).to_contain_text(HOSTILE.split("`")[0])
        expect(page.locator("script, img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.goto(f"{service.url}/?name={quote(HOSTILE[:70], safe='')}")
    for link in ("td a", ".button", "h1 a", ".graph a"):
        check()
        page.locator(link).first.click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    check()
    page.goto(f"{service.url}/ui/pipelines/x{quote(HOSTILE, safe='')}")
    expect(page.locator("h1")).to_have_text("Not Found")
    check()


def test_the_docs_send_the_token_that_they_are_given(demo: Service, page: Page) -> None:
    page.goto(f"{demo.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".auth-container input").fill(READ_TOKEN)
    page.get_by_label("Apply credentials").click()
    page.get_by_role("button", name="Close").last.click()
    page.get_by_text("Plan for a rate").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"feasible": true')


def test_another_sites_page_cannot_drive_it(start_service: StartService, page: Page) -> None:
    service = start_service("--demo")
    other = Server(lambda _: Reply(200, "<p>Another site</p>", "text/html"))
    page.goto(other.url)
    request = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"rate_rps\": 5}'})"
    page.evaluate(request, f"{service.url}/v1/pipelines/demo/observations")
    other.stop()

    assert service.metric('trimtab_http_requests_total{status="403"}') == 1
    assert service.get("/v1/pipelines/demo/decision").status == 409
