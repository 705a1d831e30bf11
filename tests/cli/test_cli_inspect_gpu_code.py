"""`keelrt inspect` on files with GPU code, against cuobjdump and NVIDIA's rules of compatibility."""

import importlib.util
import json
import re
import zipfile
from pathlib import Path

import pytest
from cli_support import BUILD, keelrt, refusal
from doctor_support import H100, recording
from gpu_binaries import HAS_TOOLS, archive, binary, fatbin, image, tool

from against_cuobjdump import agrees

pytestmark = pytest.mark.skipif(not HAS_TOOLS, reason="needs the CUDA toolkit")
KEELRT = BUILD / "bin/keelrt"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu_code")


@pytest.fixture(scope="module")
def toolkit():
    major, minor = re.search(r"release (\d+)\.(\d+)", tool("nvcc", "--version")).groups()
    return int(major), int(minor)


def inspect(path, *arguments, **options):
    return json.loads(keelrt("inspect", path, "--json", *arguments, **options).stdout)


def targets(report):
    return {target["target"]: target["images"] for target in report["targets"]}


@pytest.mark.parametrize(("mode", "name"), [("none", "none"), ("speed", "lz4"), ("balance", "zstd"), ("size", "zstd")])
def test_each_compression_mode(folder, toolkit, mode, name):
    names = ["sm_75", "sm_90a", "sm_100f", "compute_80"]
    path = fatbin(folder / f"{mode}.fatbin", *names, mode=mode, version="8.8")
    assert agrees(KEELRT, path, with_sizes=True)
    report = inspect(path)
    assert targets(report) == dict.fromkeys(names, 1)
    assert all(target["compression"] == [name] for target in report["targets"])
    assert 0 < path.stat().st_size - report["gpu_code_bytes"] <= 128 * len(names)
    assert report["least_driver"]["cubin"]["driver"] == (580 if toolkit[0] == 13 else 550 if name == "zstd" else 525)
    assert report["least_driver"]["ptx"] == {"driver": 575, "cuda": 12090}


@pytest.mark.parametrize("mode", ["none", "speed"])
@pytest.mark.parametrize("target", ["sm_75", "sm_120"])
def test_the_toolkit_is_told_from_a_cubin_alone(folder, toolkit, mode, target):
    report = inspect(fatbin(folder / "alone.fatbin", target, mode=mode))
    assert report["least_driver"]["cubin"]["cuda"] == toolkit[0] * 1000


@pytest.mark.parametrize(
    ("holds", "runs"),
    [
        (["sm_80"], {"t4": "no", "a30": "native", "A40": "native", "RTX 4090": "native", "h100": "no"}),
        (["sm_70", "sm_80", "sm_86"], {"Jetson AGX Orin": "no", "sm_87": "no", "xavier": "no", "l4": "native"}),
        (["sm_80", "compute_80"], {"orin": "jit"}),
        (["sm_87"], {"Orin Nano": "native", "l4": "no"}),
        (["sm_100", "compute_100f"], {"sm_101": "no", "thor": "no", "b300": "native"}),
        (["sm_86"], {"a100": "no", "rtx3090": "native"}),
        (["sm_75", "compute_80"], {"gtx1070": "no", "7.5": "native", "sm_86": "jit", "rtx5090": "jit"}),
        (["sm_90a", "compute_90a"], {"h200": "native", "b200": "no"}),
        (["sm_100a"], {"b200": "native", "b300": "no"}),
        (["sm_100f", "compute_100f"], {"b200": "native", "b300": "native", "sm_120": "no"}),
    ],
)
def test_where_it_runs(folder, holds, runs):
    report = inspect(fatbin(folder / "where.fatbin", *holds), "--on", ",".join(runs))
    assert {gpu["name"]: gpu["runs"] for gpu in report["gpus"]} == runs


def test_names_of_cards(folder):
    cards = {
        "NVIDIA GeForce RTX 3080 Ti": 86,
        "rtx4070tisuper": 89,
        "NVIDIA A100-SXM4-40GB": 80,
        "A10": 86,
        "NVIDIA RTX 6000 Ada Generation": 89,
        "Quadro RTX 6000": 75,
        "Tesla T4": 75,
        "RTX 4000 SFF Ada": 89,
        "Quadro P4000": 61,
        "12.0": 120,
        "SM_90a": 90,
        "3090": 86,
        "a10040gb": 80,
        "H100SXM": 90,
    }
    path = fatbin(folder / "names.fatbin", "compute_80")
    assert {gpu["name"]: gpu["architecture"] for gpu in inspect(path, "--on", ",".join(cards))["gpus"]} == cards
    for name in ("voodoo", "9090", "a1000"):
        assert "not a known card" in refusal("inspect", path, "--on", name)


@pytest.mark.parametrize(("cuda", "runs"), [(12020, "no"), (12040, "jit")])
def test_this_machines_card_and_driver(folder, cuda, runs):
    path = fatbin(folder / "ptx.fatbin", "compute_80", version="8.4")
    env = recording(folder, machine={"gpus": [H100], "cuda_version": cuda})
    (gpu,) = inspect(path, env=env)["gpus"]
    assert (gpu["runs"], gpu["driver_is_too_old"], gpu["least_driver"]["driver"]) == (runs, runs == "no", 550)
    said = " ".join(keelrt("inspect", path, env=env).stdout.split())
    assert ("does not run with this driver; it needs driver 550" if runs == "no" else "runs by JIT") in said


def test_what_nvcc_makes(folder):
    (folder / "kernel.cu").write_text("__global__ void twice(float* x) { *x *= 2; }\nint main() {}\n")
    tool("nvcc", "-c", "-arch=sm_80", folder / "kernel.cu", "-o", folder / "kernel.o")
    tool("nvcc", "-arch=sm_80", folder / "kernel.o", "-o", folder / "program")
    other = binary(folder / "other.o", fatbin(folder / "other.fatbin", "sm_75"))
    files = {
        "object file": folder / "kernel.o",
        "program": folder / "program",
        "static archive": archive(folder / "both.a", folder / "kernel.o", other),
    }
    for kind, path in files.items():
        report = inspect(path)
        assert report["kind"] == kind
        assert {"sm_80", "compute_80"} <= set(targets(report))
        assert agrees(KEELRT, path, with_sizes=False)


@pytest.mark.parametrize("target", ["sm_75", "sm_90", "sm_90a", "sm_100", "sm_100a"])
def test_a_bare_cubin(folder, target):
    assert targets(inspect(image(folder, target))) == {target: 1}


def test_fatbins_among_ordinary_data(folder):
    real = fatbin(folder / "real.fatbin", "sm_80")
    (folder / "decoy").write_bytes(real.read_bytes()[:16] + b"\xff" * 100)
    report = inspect(binary(folder / "embedded.so", folder / "decoy", real, section=".rodata"))
    assert [(each["target"], each["images"], each["embedded_images"]) for each in report["targets"]] == [
        ("sm_80", 1, 1)
    ]


@pytest.mark.parametrize(("section", "runs"), [(".nv_fatbin", "jit"), (".rodata", "native")])
def test_ptx_that_a_library_compiles_on_every_card_does_not_count_against_it(folder, section, runs):
    native, ptx = fatbin(folder / "native.fatbin", "sm_90"), fatbin(folder / "only_ptx.fatbin", "compute_75")
    library = binary(folder / "mixed.so", native, ptx, ptx, section=section)
    assert [gpu["runs"] for gpu in inspect(library, "--on", "h100,a30")["gpus"]] == [runs, "jit"]


def test_a_library_without_kernels_runs_on_any_card(folder):
    (folder / "empty.ptx").write_text(".version 8.0\n.target sm_75\n.address_size 64\n")
    tool("ptxas", "-arch=sm_75", folder / "empty.ptx", "-o", folder / "empty.cubin")
    assert inspect(folder / "empty.cubin", "--on", "h100")["gpus"][0]["runs"] == "native"


@pytest.mark.parametrize(
    ("count", "runs"), [(2, ["native", "native"]), (9, ["partly", "native"]), (30, ["partly", "partly"])]
)
def test_a_few_objects_for_the_card_do_not_make_a_library_run(folder, count, runs):
    own, linked = fatbin(folder / "own.fatbin", "sm_80"), fatbin(folder / "linked.fatbin", "sm_75", "sm_80", "sm_90")
    library = binary(folder / "partly.so", *[own] * count, linked)
    assert [gpu["runs"] for gpu in inspect(library, "--on", "h100,t4")["gpus"]] == runs


def test_keelrts_own_library_and_a_program_without_gpu_code():
    built = set(re.findall(r"sm_\d+", keelrt("--version").stdout))
    assert {name.rstrip("a") for name in targets(inspect(BUILD / "lib/libkeelrt.so")) if "sm" in name} == built
    assert "It holds no GPU code." in keelrt("inspect", "/bin/sh").stdout


def test_a_wheel(folder):
    new = binary(folder / "new.so", *[fatbin(folder / "new.fatbin", "sm_80", "sm_90")] * 2)
    old = binary(folder / "old.so", fatbin(folder / "old.fatbin", "sm_75"))
    wheel = folder / "demo-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.write(new, "demo/libnew.so.1")
        zipped.write(old, "demo/no_extension", zipfile.ZIP_STORED)
        zipped.writestr("demo/weights.bin", bytes(100_000), zipfile.ZIP_STORED)
        zipped.writestr("demo/__init__.py", "")
        zipped.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0")
    report = inspect(wheel, "--on", "h100")
    assert (report["kind"], report["file_count"]) == ("wheel", 5)
    assert targets(report) == {"sm_75": 1, "sm_80": 2, "sm_90": 2}
    assert report["files"][0]["path"] == "demo/weights.bin"
    assert "But demo/no_extension does not run" in keelrt("inspect", wheel, "--on", "h100").stdout

    wheel.write_bytes(wheel.read_bytes().replace(b".nv_fatbin", b".nv_fatbun"))
    assert "demo/no_extension: its checksum is wrong" in refusal("inspect", wheel)


def test_truncated_files(folder):
    whole = fatbin(folder / "whole.fatbin", "sm_80", "compute_80")
    member = binary(folder / "whole.o", whole)
    for path in (whole, member, archive(folder / "whole.a", member)):
        contents = path.read_bytes()
        for length in (12, 70, len(contents) // 2, len(contents) - 2):
            (folder / "cut").write_bytes(contents[:length])
            assert "truncated or damaged" in refusal("inspect", folder / "cut")


@pytest.mark.parametrize("name", ["libcublas.so*", "libtorch_cuda.so"])
def test_real_libraries(name):
    torch = importlib.util.find_spec("torch")
    folders = [Path("/usr/local/cuda/lib64"), *([Path(torch.origin).parent / "lib"] if torch else [])]
    found = [path for each in folders for path in sorted(each.glob(name))]
    if not found:
        pytest.skip(f"there is no {name}")
    assert agrees(KEELRT, found[0], with_sizes=False)
