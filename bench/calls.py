"""Calls a small model of the suite five million times from Python, and prints the process's memory meanwhile.

PYTHONPATH=build/release/python python bench/calls.py ~/.cache/keelrt/models/tiny_int8.onnx
"""

import argparse
import re
from pathlib import Path

import keelrt
from harness.cases import Case


def private_kib() -> str:
    return str(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    session = keelrt.InferenceSession(model, keelrt.SessionOptions(device="cpu", intra_op_num_threads=2))
    feed, done = Case(model.stem, 1).feed(), 0
    for total in (1000, 1_000_000, 5_000_000):
        for _ in range(total - done):
            session.run(None, feed)
        done = total
        print(f"After {total:,} calls: {private_kib()} KiB")


if __name__ == "__main__":
    main()
