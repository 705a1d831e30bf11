"""`python -m keelrt`, and the workers of a process in which KeelRT has taken ONNX Runtime's place."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy
import onnxruntime
import pytest

import keelrt

PACKAGES = Path(keelrt.__file__).parents[1]
WHICH = "import onnxruntime as o; print(o.InferenceSession.__module__.split('.')[0], o.__version__)"
THEIRS = f"onnxruntime {onnxruntime.__version__}"


def python(*arguments, program=sys.executable, path=(PACKAGES,), status=0, **environment):
    """Gives what it prints, on stderr if it is to fail."""
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, path)), "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([program, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status and (status or not done.stderr), done.stderr
    return (done.stderr if status else done.stdout).strip()


def test_a_script_runs_as_under_python_itself(tmp_path):
    script = tmp_path / "à part.py"
    script.write_text(
        "import sys\n"
        "print(ascii([__name__, __spec__, sys.argv, sys.path, sys.flags.optimize, 'numpy' in sys.modules]))\n"
        "print(sys.modules['sitecustomize'].OWN)\n"
        "import onnxruntime; print(onnxruntime.get_build_info().startswith('KeelRT'))\n",
        "utf-8",
    )
    (tmp_path / "sitecustomize.py").write_text("OWN = 'it ran'")
    arguments, path = [script, "--which", "-m", "two words"], [PACKAGES, tmp_path]
    plain = python("-O", *arguments, path=path)
    assert plain.endswith("it ran\nFalse")
    assert python("-Om", "keelrt", *arguments, path=path) == plain.removesuffix("False") + "True"


def test_a_module_with_a_version_and_its_exit_status(tmp_path):
    (tmp_path / "tool.py").write_text("import onnxruntime, sys; sys.exit(onnxruntime.__version__)")
    arguments = ["-m", "keelrt", "--onnxruntime-version", "1.24.3", "-m", "tool"]
    assert python(*arguments, path=[PACKAGES, tmp_path], status=1) == "1.24.3"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "give one of a program"),
        (["run", "model.onnx"], 1, "there is no script run"),
        (["--onnxruntime-version", "newest", "-c", ""], 1, "'newest' is not of the form 1.32.0"),
        (["-I", "-c", ""], 1, "such as -I, go before -m keelrt"),
        (["--which", 2**30], 1, f"there is no process {2**30}"),
    ],
)
def test_wrong_arguments(arguments, status, words):
    assert words in python("-m", "keelrt", *arguments, status=status)


@pytest.mark.parametrize("flags", [[], ["-E"]], ids=["plain", "ignoring the environment"])
def test_workers_follow_their_parent(tmp_path, flags):
    (tmp_path / "parent.py").write_text(f"""
import multiprocessing, subprocess, sys
sys.path.insert(0, {str(PACKAGES)!a})
if __name__ == "__mp_main__":
    import onnxruntime as at_the_top
def which():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__, globals().get("at_the_top", onnxruntime).__version__
if __name__ == "__main__":
    import keelrt
    keelrt.replace_onnxruntime("1.25.1")
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply(which), flush=True)
    subprocess.run([sys.executable, "-c", {WHICH!r}])
""")
    lines = python("-W", "ignore::DeprecationWarning", *flags, tmp_path / "parent.py").splitlines()
    assert lines == ["keelrt._replace 1.25.1"] * len(multiprocessing.get_all_start_methods()) + ["keelrt 1.25.1"]


def test_an_environment_is_switched_on_and_off(tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": str(tmp_path / "env"), "platbase": str(tmp_path / "env")})
    site, copy = Path(paths["purelib"]), tmp_path / "copy"
    # Only Python files are copied, so that removing them stands for uninstalling. The rest is found in the build.
    shutil.copytree(
        PACKAGES / "keelrt", copy / "keelrt", ignore=shutil.ignore_patterns("*.so*", "*.dll", "*.pyd", "*.exe")
    )
    init = copy / "keelrt/__init__.py"
    init.write_text(f"__path__.append({str(PACKAGES / 'keelrt')!a})\n{init.read_text('utf-8')}", "utf-8")
    folders = dict.fromkeys([copy, Path(numpy.__file__).parents[1], Path(onnxruntime.__file__).parents[1]])
    (site / "packages.pth").write_text("".join(f"{folder}\n" for folder in folders))

    def inside(*arguments, **environment):
        return python(*arguments, program=shutil.which("python", path=paths["scripts"]), path=[], **environment)

    said = inside("-m", "keelrt", "--onnxruntime-version=1.24.3", "--enable")
    assert f"gives KeelRT {keelrt.__version__}, as version 1.24.3" in said
    assert inside("-I", "-c", WHICH) == "keelrt 1.24.3"
    assert inside("-c", WHICH, KEELRT_DISABLE="1") == THEIRS
    modules = "import sys; print(*sys.modules)"
    enabled = inside("-c", modules).split()
    listing = "import importlib.metadata as m; m.entry_points(); m.version('onnxruntime'); "
    assert "numpy" not in inside("-c", listing + modules).split()

    (copy / "keelrt").rename(copy / "removed")
    assert inside("-c", WHICH) == THEIRS
    (copy / "removed").rename(copy / "keelrt")

    assert f"gives ONNX Runtime {onnxruntime.__version__}" in inside("-m", "keelrt", "--disable")
    assert set(enabled) - set(inside("-c", modules).split()) == {"_keelrt_hook"}
    assert [file.name for file in site.iterdir()] == ["packages.pth"]


def test_which_runtime_a_process_has_loaded(tmp_path):
    (tmp_path / "libonnxruntime-genai.so").write_text("This is not the runtime.")
    wait = "import os; print(os.getpid(), flush=True); input()"
    theirs = f"import onnxruntime; {wait}"
    # KeelRT's C library has the name of ONNX Runtime's, and must not be taken for it.
    ours = f"""
import mmap, subprocess, sys, os
from keelrt import _replace
with open({str(tmp_path / "libonnxruntime-genai.so")!a}, "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
_replace.load_c_library()
print(os.getpid(), flush=True)
subprocess.run([sys.executable, "-c", {theirs!r}])
"""
    environment = os.environ | {"PYTHONPATH": str(PACKAGES), "ORT_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ours], env=environment, **pipes) as process:
        try:
            parent, child = int(process.stdout.readline()), int(process.stdout.readline())
            first, *workers = python("-m", "keelrt", "--which", parent).splitlines()
            if os.name == "nt":  # There it does not look for workers.
                workers = [python("-m", "keelrt", "--which", child)]
        finally:
            process.communicate(b"\n")
    assert first.startswith(f"Process {parent} has loaded KeelRT (") and "ONNX Runtime" not in first
    assert [f"{child} has loaded ONNX Runtime (" in line and "KeelRT" not in line for line in workers] == [True]
