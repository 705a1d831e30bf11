"""The page of `keelrt explain --html`, in Chromium."""

import math
import os

import onnx
import pytest
from browser import CHROMIUM, Browser
from cli_support import keelrt, save_model
from explain_support import RECORDED, explain, recorded, save_layers, save_report

HOSTILE = "<script>document.title = 'taken'</script><img src=x onerror=\"document.title = 'taken'\"><!-- REPORT_DATA"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        stop = pytest.fail if os.environ.get("KEELRT_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("there is no Chromium; scripts/install-browser.sh installs it")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def visit(browser, page, **size):
    browser.open(page, **size)
    assert [request["request"]["url"] for request in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


@pytest.fixture
def page(browser, tmp_path):
    keelrt("explain", RECORDED, "--html", tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")
    return browser


def test_the_summary_and_the_breakdown(page):
    report = recorded()
    assert page.texts("#summary strong") == ["Nothing is wrong."]
    widths = page.value("[...document.querySelectorAll('#bar div')].map((part) => part.getBoundingClientRect().width)")
    parts = [part["seconds"] for part in report["breakdown"]]
    assert [width / sum(widths) for width in widths] == pytest.approx([part / sum(parts) for part in parts], abs=0.005)


def test_the_roofline_places_each_step_by_its_rate(page):
    steps = sorted(
        (step for step in recorded()["steps"] if step["flops"] and step["seconds"]), key=lambda s: -s["seconds"]
    )
    circles = page.value(
        "[...document.querySelectorAll('circle')].map((c) => [c.cx.baseVal.value, c.cy.baseVal.value])"
    )
    assert len(circles) == len(steps)
    labels = page.value("""Object.fromEntries([...document.querySelectorAll('svg text')].map(
        (text) => [text.textContent, [Number(text.getAttribute('x')), text.getAttribute('y') - 4]]))""")
    (x10, _), (x100, _), (_, y10), (_, y100) = (labels[text] for text in ("10", "100", "10 T", "100 T"))
    for step, (x, y) in list(zip(steps, circles, strict=True))[:20]:
        assert x == pytest.approx(x10 + (x100 - x10) * math.log10(step["flops"] / step["bytes"] / 10), abs=0.1)
        assert y == pytest.approx(y10 + (y100 - y10) * math.log10(step["flops"] / step["seconds"] / 1e13), abs=0.1)


def test_the_table_sorts(page):
    steps = recorded()["steps"]

    def column(key):
        return [steps[int(number) - 1][key] for number in page.texts("#steps td:first-child")]

    assert column("seconds") == sorted((step["seconds"] for step in steps), reverse=True)
    for falls in (True, False):
        page.click("#steps th:nth-child(5) button")
        assert column("bytes") == sorted((step["bytes"] for step in steps), reverse=falls)
    page.click("#steps th:first-child button")
    assert column("nodes") == [step["nodes"] for step in steps]


def test_a_node_named_script_is_text(browser, tmp_path):
    path = save_layers(tmp_path / "<b>layers.onnx", 8)
    model = onnx.load(path)
    model.graph.node[0].name, model.graph.node[2].name = "<script>", HOSTILE
    onnx.save(model, path)
    explain(path, "--html", tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")
    cells = " ".join(browser.texts("#steps td.nodes"))
    assert 'node "<script>" (MatMul)' in cells and HOSTILE in cells
    assert browser.value("[document.title, document.scripts.length, document.querySelectorAll('img, b').length]") == [
        "<b>layers.onnx - keelrt explain",
        2,
        0,
    ]


def test_findings_are_text_and_fit_a_narrow_window(browser, tmp_path):
    finding = dict.fromkeys(("cause", "title", "evidence", "fix"), HOSTILE) | {"severity": "slow", "lost_share": 0.9}
    report = save_report(tmp_path / "report.json", recorded() | {"machine_findings": [finding], "copies": "pageable"})
    keelrt("explain", report, "--html", tmp_path / "page.html")
    visit(browser, tmp_path / "page.html", width=420)
    assert browser.texts("article:first-child dd") == [HOSTILE, HOSTILE]
    assert browser.value("document.documentElement.scrollWidth") <= 420


def test_a_model_without_steps(browser, tmp_path):
    model = save_model(tmp_path / "g.onnx", "g (float[2] x) => (float[2] y) { y = Identity(x) }")
    explain(model, "--html", tmp_path / "page.html")
    visit(browser, tmp_path / "page.html")
    assert browser.texts("#steps td") == [] and "NaN" not in browser.value("document.querySelector('svg').outerHTML")
