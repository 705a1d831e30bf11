"""The plot of `keelrt perf --html`."""

import contextlib
import re

import pytest
from browser import CHROMIUM, Browser
from perf_support import FAILURE, perf

RUN = "Concurrency,Inferences/Second,p50 latency,p95 latency\n2,150.5,1,4000\n1,100,1,1000\n"
ROWS = [("1", "100.0", "1.000"), ("2", "150.5", "4.000")]


def rows_in(page):
    return re.findall(r"<tr><td>(.*)<td>(.*)<td>(.*)", page.read_text())


def test_a_run_beside_an_earlier_one(stand_in, tmp_path):
    earlier, page = tmp_path / "<script>&.csv", tmp_path / "plot.html"
    earlier.write_text(RUN)
    stand_in.perf("--concurrency-range", "1:3", "--request-count", 3, "--html", page, "--overlay", earlier)
    assert [row[0] for row in rows_in(page)[:3]] == ["1", "2", "3"] and rows_in(page)[3:] == ROWS
    assert "<script" not in page.read_text() and "&#60;script&#62;&#38;.csv" in page.read_text()


def test_points_lie_at_their_values_on_the_axes(tmp_path):
    (tmp_path / "run.csv").write_text(RUN)
    perf("--html", tmp_path / "plot.html", "--overlay", tmp_path / "run.csv")
    html = (tmp_path / "plot.html").read_text()
    x = re.search(r'<text x="([\d.]+)" y="\d+" text-anchor="middle">100<', html)[1]
    y = re.search(r'y="([\d.]+)" dy="4" text-anchor="end">1<', html)[1]
    assert f'<circle cx="{x}" cy="{y}"' in html


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + RUN.replace("\n", "\r\n"),
        RUN.replace(",", ";").replace(".", ","),
        "My run\n\n" + RUN.upper().replace(",", "\t") + "\t\t\t\n",
        re.sub(r"[^,\n]+", r'"\g<0>"', RUN),
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "run.csv").write_text(text)
    perf("--html", tmp_path / "plot.html", "--overlay", tmp_path / "run.csv")
    assert rows_in(tmp_path / "plot.html") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no rows"),
        (RUN.replace("p95", "p90"), 'line 1 has no column "p95 latency"'),
        (RUN.replace("150.5", "nan"), 'line 2: "nan" is not a plain number'),
        (RUN.replace("4000", "4000.5"), 'line 2: "4000.5" is not a whole number'),
        (RUN.replace("4000", "4.000"), 'line 2: the point in "4.000" may mark thousands'),
        (RUN.replace(",", ";").replace("150.5", "1.505"), 'line 2: the point in "1.505" may mark thousands'),
        (RUN.replace("4000", "4,000"), "line 2 has 5 cells"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "run.csv").write_text(text)
    assert message in perf("--html", tmp_path / "a.html", "--overlay", tmp_path / "run.csv", status=FAILURE).stderr
    assert not (tmp_path / "a.html").exists()


@pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium; scripts/install-browser.sh installs it")
def test_chromium_draws_two_runs_and_shows_names_as_text(tmp_path):
    runs = [tmp_path / "<img src=x onerror=alert(1)>.csv", tmp_path / "après.csv"]
    runs[0].write_text(RUN)
    runs[1].write_text(RUN.replace("150.5", "900"))
    perf("--html", tmp_path / "plot.html", "--overlay", *runs)
    with contextlib.closing(Browser(tmp_path / "profile")) as browser:
        browser.open(tmp_path / "plot.html")
        assert browser.texts("caption") == [f"● {run}" for run in runs]
        lines = browser.value("[...document.querySelectorAll('polyline')].map((line) => line.getBBox().width)")
        assert lines[1] / lines[0] == pytest.approx(800 / 50.5, rel=0.01)
        assert len(browser.seen("Network.requestWillBeSent")) == 1
