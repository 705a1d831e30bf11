"""Large tables and weights on the CPU: what is only looked up takes memory row by row, and nothing is held twice."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from checking import Setting, assert_close
from graphs import Graph, normal

import keelrt

CPU = Setting("cpu")
TABLE = normal(2203, 1000)  # just large enough for a file
IDS = np.array([0, 5, 1000, 2202, -2])


def save(folder, g, *outputs):
    onnx.save(g.model(*outputs), path := folder / "model.onnx", save_as_external_data=True, location="data")
    return path


def embedding(folder):
    g = Graph()
    return save(folder, g, g.Gather(TABLE, g.input("ids", ["n"], np.int64)))


def private_copies():
    """The lines of the mappings of files that have no name."""
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if "/#" in line and "(deleted)" in line]


@pytest.fixture
def disk(tmp_path):
    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip() in ("tmpfs", "ramfs"):
        pytest.skip("the temporary folder is in memory")
    return tmp_path


def gains_in_mib(path, before_loading=""):
    """What a fresh process gains by loading the model and running it: resident memory, and its peak."""
    program = f"""
import resource, signal, sys, numpy as np, keelrt
from pathlib import Path
def mib(field): return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) / 1024
options = keelrt.SessionOptions(device="cpu", intra_op_num_threads=2)
{before_loading}
before = mib("VmRSS")
session = keelrt.InferenceSession(sys.argv[1], options)
session.run(None, {{"ids": np.array({IDS.tolist()})}})
print(mib("VmRSS") - before, mib("VmHWM") - before)"""
    environment = os.environ | {"PYTHONPATH": str(Path(keelrt.__file__).parent.parent)}
    return map(float, subprocess.check_output([sys.executable, "-c", program, path], env=environment).split())


def test_a_table_outlives_its_file(disk):
    copies = private_copies()
    session = CPU.load(embedding(disk))
    assert len(private_copies()) == len(copies) + 1
    for contents in bytes(TABLE.nbytes), b"":
        (disk / "data").write_bytes(contents)
        np.testing.assert_array_equal(session.run(None, {"ids": IDS})[0], TABLE[IDS])
    del session
    assert private_copies() == copies


def test_the_copy_never_leaves_the_folder_of_its_data(disk):
    """That folder may be encrypted."""
    copies = private_copies()
    session = CPU.load(embedding(disk))
    (copy,) = set(private_copies()) - set(copies)
    assert f"{disk.resolve()}/#" in copy
    assert sorted(path.name for path in disk.iterdir()) == ["data", "model.onnx"]
    shutil.rmtree(disk)
    np.testing.assert_array_equal(session.run(None, {"ids": IDS})[0], TABLE[IDS])


@pytest.mark.parametrize("source", ["bytes", "a file in memory"])
@pytest.mark.parametrize("form", ["as stored", "transposed", "widened"])
def test_a_model_from_memory_never_reaches_the_disk(disk, source, form):
    g, table = Graph(), TABLE.astype(np.float16).astype(np.float32)
    if form == "transposed":
        stored = g.Transpose(np.ascontiguousarray(table.T))
    else:
        stored = g.Cast(table.astype(np.float16), to=onnx.TensorProto.FLOAT) if form == "widened" else table
    rows = g.Gather(stored, g.input("ids", ["n"], np.int64))
    copies = private_copies()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        session = CPU.load(g.model(rows) if source == "bytes" else save(Path(folder), g, rows))
        assert private_copies() == copies
    np.testing.assert_array_equal(session.run(None, {"ids": IDS})[0], table[IDS])


def test_a_limit_on_the_size_of_files_does_not_end_the_process(disk):
    limit = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))"
    resident, _ = gains_in_mib(embedding(disk), limit)
    assert resident > TABLE.nbytes / 2**20


def test_branches_share_one_copy_and_a_constant_that_is_read_whole_has_none(disk):
    g = Graph()
    ids, table = g.input("ids", ["n"], np.int64), g.operand(TABLE)
    text = "b () => (float[?, ?] y) {{ rows = Gather({}, ids)  y = {}(rows) }}"
    first, second = (onnx.parser.parse_graph(text.format(table, op)) for op in ("Neg", "Abs"))
    whole = g.operand(TABLE + 1)
    sums = g.ReduceSum(g.Mul(whole, g.Gather(whole, g.ReduceMax(ids))), [1])
    copies = private_copies()
    session = CPU.load(save(disk, g, g.If(g.input("c", [], bool), then_branch=first, else_branch=second), sums))
    assert len(private_copies()) == len(copies) + 1
    np.testing.assert_array_equal(session.run(None, {"ids": IDS, "c": np.array(False)})[0], abs(TABLE[IDS]))


# The table of the last is transposed in memory before it is written.
@pytest.mark.parametrize(("head_is", "most_at_once"), [("tied", 1.75), ("its own", 1.75), ("the table's source", 2.5)])
def test_only_the_packed_head_stays_in_memory(disk, head_is, most_at_once):
    g, large = Graph(), np.tile(TABLE, (4, 1))
    rows, columns = g.operand(large), g.operand(np.ascontiguousarray(large.T))
    table = g.Transpose(columns) if head_is == "the table's source" else rows
    head = g.Transpose(rows) if head_is == "tied" else columns
    path = save(disk, g, g.MatMul(g.Gather(table, g.input("ids", ["n"], np.int64)), head))
    assert_close(CPU.load(path).run(None, {"ids": IDS})[0], large[IDS] @ large.T)
    resident, peak = gains_in_mib(path)
    assert resident < 1.5 * large.nbytes / 2**20
    assert peak < most_at_once * large.nbytes / 2**20
