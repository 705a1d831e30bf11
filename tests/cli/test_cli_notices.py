"""A machine without a card gets no advice about drivers, and every notice is short and says what to do.

`keelrt()` of cli_support.py also checks the length of each line that any test makes the command print.
"""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_support import AFFINE, BUILD, keelrt, refusal, save_echo, save_model
from explain_support import SIMULATED
from images_support import save_pictures

ROOT = Path(__file__).parents[2]
LONG = "é" * 300
ADVICE = re.compile(r"; (ask|change|check|choose|convert|drop|give|name|set|warm) [^;]*$")
HAS_DRIVER = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists() or SIMULATED


def on_bus(folder, vendor, *command):
    """Runs the command in a mount namespace of its own, whose PCI bus holds one display controller."""
    (device := folder / vendor / "0000:01:00.0").mkdir(parents=True, exist_ok=True)
    (device / "vendor").write_text(vendor + "\n")
    (device / "class").write_text("0x030000\n")
    script = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, device.parent]
    if HAS_DRIVER or subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace, on a machine without NVIDIA's driver")
    return subprocess.run([*prefix, BUILD / "bin/keelrt", *command], capture_output=True, text=True, timeout=60)


def test_only_a_machine_with_a_card_hears_of_drivers(tmp_path):
    model = save_echo(tmp_path / "echo.onnx", x=("f4", [2]))
    without, with_card = (on_bus(tmp_path, vendor, "run", model).stderr for vendor in ("0x8086", "0x10de"))
    assert [line.split()[0] for line in without.splitlines()] == ["Device", "Input"]
    assert re.search(r"There is no usable GPU: .*(driver|CUDA back end).*keelrt doctor", with_card)

    asked = on_bus(tmp_path, "0x8086", "run", model, "--device", "cuda")
    assert asked.returncode == 1 and re.search("has no NVIDIA GPU|no CUDA back end", asked.stderr)
    assert "driver" not in asked.stderr

    without, with_card = (on_bus(tmp_path, vendor, "doctor") for vendor in ("0x8086", "0x10de"))
    assert without.returncode == 0 and "BROKEN" not in without.stdout and "no NVIDIA GPU" in without.stdout
    assert with_card.returncode == 3 and "BROKEN" in with_card.stdout


def notices(*arguments):
    lines = keelrt(*arguments).stderr.splitlines()
    return [line for line in lines if not re.match("Device|Input|Images:|Ran |The job was|Level|Saved", line)]


def test_notices_stay_short_and_keep_their_advice_whatever_the_names(tmp_path):
    many = save_echo(tmp_path / "many.onnx", **{f"{LONG}{n}x": ("f4", [f"m{n}", f"n{n}"]) for n in range(0, 60, 2)})
    axes = f"""g (float[8, 8] "{LONG}", int64[1] axes) => (float[?] y) {{
        ["{LONG}"] y = ReduceSum <keepdims = 0> ("{LONG}", axes)
    }}"""
    mixing = f"""g (float[n, 3, 4, 4] x) => (float[n, 3, 4, 4] y) {{ ["{LONG}"] y = Softmax <axis = 0> (x) }}"""
    np.save(tmp_path / "axes.npy", np.array([1]))
    save_pictures(folder := tmp_path / "photos", 2)
    (folder / f"notes.{LONG[:100]}").touch()
    (cache := tmp_path / LONG[:120]).write_text("another program's")
    affine, cpu = save_model(tmp_path / "affine.onnx", AFFINE), ("--device", "cpu")
    groups = [
        notices("run", many, *cpu, "--precision", "fp16"),
        notices("run", save_model(tmp_path / "axes.onnx", axes), *cpu, "-i", tmp_path / "axes.npy", "--random"),
        notices("run", save_model(tmp_path / "mixing.onnx", mixing), *cpu, "--images", folder),
        notices("build", affine, *cpu, "--timing-cache", cache),
        notices("trtexec", f"--onnx={affine}", "--cpuOnly", "--skipInference", "--noCudaGraph", "--sparsity=enable"),
    ]
    assert [len(group) for group in groups] == [2, 1, 3, 1, 2]
    for line in (line for group in groups for line in group):
        assert ADVICE.search(line) and "\ufffd" not in line, line


def test_an_error_names_only_the_first_inputs(tmp_path):
    model = save_echo(tmp_path / "many.onnx", **{f"layer_{n}": ("f4", [2]) for n in range(60)})
    assert refusal("run", model, "--shapes", "absent:2").endswith('"layer_7" and 52 more\n')


def test_each_notice_of_the_library_is_made_with_its_advice():
    """notice_text() takes the advice as an argument, and keeps to the length. The other calls pass a notice on."""
    sources = [path for path in (ROOT / "src").rglob("*.cpp") if "tools" not in path.relative_to(ROOT).parts]
    calls = [(path.name, text) for path in sources for text in re.findall(r"\bnotify\(\s*(\w+)", path.read_text())]
    assert len(calls) > 10
    assert [call for call in calls if call[1] not in ("notice_text", "message", "summary", "const")] == []
