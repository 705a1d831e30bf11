"""The load that `keelrt perf` makes, and its report. Times are bounded from below, so a slow machine passes."""

import signal
import socket
import subprocess
import threading
import time

import numpy as np
import pytest
from perf_support import FAILURE, MISUSE, UNSTABLE, command, figures, perf, rows_of

ANY_SPREAD = ["-s", 1e9, "-p", 1, "--measurement-mode", "count_windows", "--measurement-request-count", 4]


def test_the_report_and_its_csv(stand_in, tmp_path):
    stand_in.on_request = lambda _: time.sleep(0.01)
    flags = ["--concurrency-range=1:3:2", "--percentile", 75, "-b", 4, "-f", tmp_path / "run.csv", "--verbose-csv"]
    text = stand_in.perf(*flags, *ANY_SPREAD).stdout
    assert figures(text, "Request concurrency") == [1, 3]
    assert "Avg latency" not in text and "Inferences/Second vs. Client p75 Batch Latency" in text
    parts = "overhead 50 usec + queue 10 usec + compute input 20 usec + compute infer 40 usec + compute output 30 usec"
    assert text.count(f"Avg request latency: 150 usec ({parts})") == 2
    assert figures(text, "infer/sec, latency") == figures(text, "p75 latency")

    rows = rows_of(tmp_path / "run.csv")
    assert ",".join(rows[0]) == (
        "Concurrency,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,Server Compute Input,"
        "Server Compute Infer,Server Compute Output,Client Recv,p50 latency,p75 latency,p90 latency,p95 latency,"
        "p99 latency,request/response,response wait"
    )
    assert [float(row["Inferences/Second"]) for row in rows] == sorted(figures(text, "Throughput"))
    for row in rows:
        assert int(row["p50 latency"]) >= 10_000
        mean = int(row["request/response"]) + int(row["response wait"])
        assert sum(int(cell) for cell in list(row.values())[2:9]) == pytest.approx(mean, abs=3)


def test_throughput_counts_each_item_of_a_batch(stand_in):
    stand_in.on_request = lambda _: time.sleep(0.02)
    start = time.monotonic()
    text = stand_in.perf("--request-count", 10, "--warmup-request-count", 2, "-b", 8).stdout
    assert 80 / (time.monotonic() - start) < figures(text, "Throughput")[0] < 80 / 0.2
    assert len(stand_in.requests) == 12
    assert figures(text, "Request count") == figures(text, "Successful request count") == [10]


def test_percentiles(stand_in):
    stand_in.on_request = lambda number: time.sleep(0.3 if number == 7 else 0)
    text = stand_in.perf("--request-count", 21).stdout
    assert figures(text, "p50 latency")[0] < 300_000 <= figures(text, "p99 latency")[0]
    assert figures(text, "Avg latency")[0] >= 300_000 / 21


@pytest.mark.parametrize(("concurrency", "threads"), [(128, 1), (7, 3)])
def test_exactly_that_many_requests_are_in_flight(stand_in, concurrency, threads):
    everyone = threading.Barrier(concurrency, timeout=60)
    stand_in.on_request = lambda _: everyone.wait() and None
    stand_in.perf("--concurrency-range", concurrency, "--request-count", 2 * concurrency, "--max-threads", threads)
    assert stand_in.most_in_flight == concurrency


@pytest.mark.parametrize("percent", [10, 1e9])
def test_the_rule_of_stability(stand_in, percent):
    stand_in.on_request = lambda number: time.sleep(0.01 * 2.2**number)
    flags = [
        "--measurement-mode",
        "count_windows",
        "--measurement-request-count",
        1,
        "-p",
        1,
        "-r",
        4,
        "-s",
        percent,
        "-v",
    ]
    result = stand_in.perf(*flags, status=UNSTABLE if percent == 10 else 0)
    assert result.stdout.count("Pass [") == (4 if percent == 10 else 3)
    assert ("Failed to obtain stable measurement" in result.stderr) == (percent == 10)


@pytest.mark.parametrize("mode", ["time_windows", "count_windows"])
def test_windows_have_a_least_length(stand_in, mode):
    start = time.monotonic()
    flags = [
        "--measurement-mode",
        mode,
        "--measurement-request-count",
        1,
        "--service-kind",
        "triton",
        "--percentile",
        -1,
    ]
    assert stand_in.perf(*flags, "-p", 200, "-s", 1e9, "-v").stdout.count("Pass [") >= 3
    assert time.monotonic() - start > 0.6


def test_a_rate_does_not_wait_for_replies(stand_in):
    everyone = threading.Barrier(20, timeout=60)
    stand_in.on_request = lambda _: everyone.wait() and None
    text = stand_in.perf("--request-rate-range", 100, "--request-count", 20).stdout
    assert "Request Rate: 100 inference requests per second" in text
    assert figures(text, "Throughput")[0] <= 100


def test_late_sends_are_counted(stand_in, tmp_path):
    stand_in.on_request = lambda _: time.sleep(0.03)
    flags = ["--request-rate-range", 1000, "--request-count", 8, "--max-outstanding", 1]
    text = stand_in.perf(*flags, "-f", tmp_path / "run.csv", "--verbose-csv").stdout
    assert figures(text, "Delayed Request Count")[0] >= 7
    assert figures(text, "the worst by")[0] >= 7 * 29_000
    assert int(rows_of(tmp_path / "run.csv")[0]["Late Sends"]) >= 7
    stand_in.on_request = lambda _: None
    assert figures(stand_in.perf("--request-rate-range", 50, "--request-count", 20).stdout, "Delayed Request Count") < [
        20
    ]


def test_poisson_gaps_vary(stand_in):
    stand_in.perf("--request-rate-range", 100, "--request-distribution", "poisson", "--request-count", 60)
    gaps = np.diff(stand_in.arrivals)
    assert gaps.std() > 0.6 * gaps.mean()


@pytest.mark.parametrize(
    ("flags", "levels"),
    [(["1:0:2"], [1, 3, 5]), (["1:9", "--binary-search"], [1, 9, 5, 3, 4])],
    ids=["sweep", "search"],
)
def test_a_latency_threshold(stand_in, flags, levels):
    stand_in.on_request = lambda number: time.sleep(0.8 if levels[number // 9] >= 5 and number % 9 == 0 else 0)
    text = stand_in.perf("--concurrency-range", *flags, "-l", 750, "--request-count", 9, "--percentile", 99).stdout
    assert figures(text, "Request concurrency") == levels


@pytest.mark.parametrize("framing", ["chunks", "close", "silent close"])
def test_other_ways_to_end_a_reply(stand_in, framing):
    stand_in.framing = framing
    assert figures(stand_in.perf("--request-count", 5).stdout, "Request count") == [5]
    assert len(stand_in.requests) == 5


def test_a_failure_keeps_the_finished_levels(stand_in, tmp_path):
    stand_in.on_request = lambda number: "the queue is full" if number >= 4 else None
    flags = ["--concurrency-range", "1:3", "--request-count", 4, "-f", tmp_path / "run.csv"]
    assert "the server answered 400: the queue is full" in stand_in.refusal(*flags)
    assert [row["Concurrency"] for row in rows_of(tmp_path / "run.csv")] == ["1"]


def test_a_silent_server_and_an_interrupt(stand_in):
    arrived, released = threading.Event(), threading.Event()
    stand_in.on_request = lambda _: arrived.set() or (released.wait(60) and None)
    with subprocess.Popen(command(*stand_in.flags), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert arrived.wait(60)
        process.send_signal(signal.SIGINT)
        assert b"interrupted" in process.stderr.read()
    assert "no reply in 1 s" in stand_in.refusal("--timeout", 1)
    released.set()


@pytest.mark.parametrize(("protocol", "message"), [("http", "cannot connect to"), ("grpc", "is unavailable")])
def test_nothing_listens(protocol, message):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert message in perf("-m", "m", "-u", url, "-i", protocol, status=FAILURE).stderr


def test_mistakes(stand_in, tmp_path):
    for text in ("0", "4:1", "1:2:0", "1.5", "1:x", "1:2:3:4"):
        assert "is not a range" in stand_in.refusal("--concurrency-range", text)
    assert "needs --latency-threshold" in stand_in.refusal("--concurrency-range", "1:0")
    assert "too few to reach" in stand_in.refusal("--concurrency-range", 64, "--request-count", 5)
    assert "there is no folder" in stand_in.refusal("-f", tmp_path / "missing/run.csv")
    assert "only printable ASCII" in stand_in.refusal("-H", "a:b\r\nc:d")
    url = stand_in.flags[:2]
    assert "404: no /v2/models/a%2Fb%20c" in perf(*url, "-m", "a/b c", status=FAILURE).stderr
    assert "-m is required" in perf(*url, status=MISUSE).stderr
    assert stand_in.requests == []
