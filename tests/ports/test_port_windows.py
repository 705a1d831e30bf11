"""What the command does otherwise on Windows: where the driver comes from, names of files, and child processes."""

import json
import shutil
import sys
from pathlib import Path

import networks
import numpy as np
import onnx
import pytest
from cli_support import AFFINE, save_model
from doctor_support import BROKEN, causes
from PIL import Image

from package.release_tools import ROOT, ReleaseError
from package.windows_binaries import WindowsBinary

FEED = {"x": np.ones((1, 3), np.float32), "shift": np.zeros((1, 3), np.float32)}


@pytest.fixture
def model(folder):
    return save_model(folder / "model.onnx", AFFINE)


def test_the_driver_comes_only_from_the_system_folder(windows, folder):
    (header,) = Path(sys.prefix).glob("targets/*/include/nvml.h")
    windows.compile("gcc", "-shared", f"-I{header.parent}", ROOT / "tests/cli/mock_nvidia.c", "-o", folder / "mock.dll")
    program = shutil.copytree(windows.keelrt_program.parent, folder / "bin") / "keelrt.exe"
    env = {"MOCK_INIT_ERROR": "999", "WINEPATH": windows.word(folder)}

    def report_with_driver_in(*places, status):
        copies = [shutil.copy(folder / "mock.dll", at / name) for at in places for name in ("nvcuda.dll", "nvml.dll")]
        try:
            return json.loads(windows.run(program, "doctor", "--json", env=env, cwd=folder, status=status).stdout)
        finally:
            for copy in copies:
                copy.unlink()

    passed_over = report_with_driver_in(folder, program.parent, status=0)
    assert "system32\\nvcuda.dll" in passed_over["driver"]["library_failure"] and passed_over["machine"]["gpus"] == []
    loaded = report_with_driver_in(Path(windows.env["WINEPREFIX"]) / "drive_c/windows/system32", status=BROKEN)
    assert "driver-stuck" in causes(loaded) and loaded["machine"]["gpus"][0]["name"] == "Mock H100"


def test_paths_as_people_type_them(windows, model, folder):
    rooted, shouted = str(model), windows.word(model.with_name("MODEL.ONNX"))
    for name in (rooted, f"Z:{rooted}", shouted, rf"\\?\{windows.word(model)}", r".\model.onnx"):
        assert windows.outputs(name, FEED, folder, cwd=folder)[0].tolist() == [[9, 12]]


def test_the_colon_of_a_drive_does_not_end_the_name_of_an_input(windows, model, folder):
    FEED["x"].tofile(data := folder / "ones.bin")
    flags = (f"--onnx={windows.word(model)}", f"--loadInputs=x:{windows.word(data)},'shift':{windows.word(data)}")
    windows.keelrt("trtexec", *flags, "--device=cpu", "--duration=0", "--exportOutput=out.json", cwd=folder)
    assert json.loads((folder / "out.json").read_text())[0]["values"] == [18, 24]


def test_a_path_of_more_than_260_letters(windows, model, folder):
    (deep := folder.joinpath(*["a folder with a long name"] * 12)).mkdir(parents=True)
    windows.keelrt("build", shutil.copy(model, deep / "model.onnx"), "--level", 0, "-o", deep / "model.plan")
    assert windows.outputs(deep / "model.plan", FEED, deep)[0].tolist() == [[9, 12]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a:b.plan", "allows no :"),
        ("what?.plan", "allows no ?"),
        ("NUL", "not a plain file"),
        ("model.onnx.", "no dot or space"),
    ],
)
def test_names_that_are_no_files(windows, model, folder, name, cause):
    assert cause in windows.keelrt("build", model, "-o", f".\\{name}", cwd=folder, status=1).stderr
    assert list(folder.iterdir()) == [model]


def test_names_that_differ_in_case_are_one_file(windows, model, folder):
    flags = ("-o", folder / "É.plan", "--timing-cache", folder / "é.PLAN")
    assert "cannot be both" in windows.keelrt("build", model, *flags, status=1).stderr


def program_of(windows, folder, body):
    headers = "".join(f"#include <{name}.h>\n" for name in ("process", "stdio", "wchar", "windows"))
    (folder / "program.c").write_text(
        f"{headers}int _dowildcard = 0;\nint wmain(int count, wchar_t** words) {{ {body} }}"
    )
    windows.compile("gcc", "-municode", folder / "program.c", "-o", folder / "program.exe")
    return folder / "program.exe"


def image_job(folder, *names):
    onnx.save(networks.classifier(("batch", 3, 32, 32)), folder / "classifier.onnx")
    for path in (folder / "images" / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40)).save(path)
    return "run", "classifier.onnx", "--images", "images"


def test_images_in_deep_folders_are_found_and_those_in_hidden_ones_are_not(windows, folder):
    deep = "a folder with a long name/" * 12 + "deep.png"
    job = image_job(folder, deep, "$RECYCLE.BIN/deleted.png", "../beside.png")
    hide = r'return !SetFileAttributesA("images\\$RECYCLE.BIN", FILE_ATTRIBUTE_HIDDEN);'
    windows.run(program_of(windows, folder, hide), cwd=folder)
    windows.keelrt(*job, "--output", "rows.jsonl", cwd=folder)
    (row,) = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())
    assert row["file"] == deep and not row.get("error")


def test_only_tiff_and_webp_need_microsofts_redistributable(windows, folder):
    job = (*image_job(folder, "a.bmp", "b.jpg", "c.png", "d.tif", "e.webp"), "--format", "jsonl")
    # Wine has its own copies, which this turns off.
    overrides = f"{windows.env['WINEDLLOVERRIDES']};vcruntime140,vcruntime140_1,msvcp140="
    rows = windows.keelrt(*job, cwd=folder, env={"WINEDLLOVERRIDES": overrides}, status=3).stdout
    errors = [json.loads(row).get("error", "") for row in rows.splitlines()]
    assert errors[:3] == [""] * 3 and ["Visual C++ Redistributable" in each for each in errors[3:]] == [True] * 2
    assert "error" not in windows.keelrt(*job, cwd=folder).stdout


def test_results_that_are_open_in_another_program_stop_the_job_at_its_start(windows, folder):
    (folder / "rows.csv").write_text("old")
    hold = 'fopen("rows.csv", "r"); return _wspawnv(_P_WAIT, words[1], (const wchar_t**)words + 1);'
    job = (*image_job(folder, "a.png"), "--output", "rows.csv")
    shutil.copytree(windows.keelrt_program.parent, folder / "bin")
    said = windows.run(program_of(windows, folder, hold), r"bin\keelrt.exe", *job, cwd=folder, status=1).stderr
    assert said == "keelrt: error: rows.csv: cannot replace it: another program has it open\n"
    assert (folder / "rows.csv").read_text() == "old"


def test_doctor_counts_the_time_of_children_that_have_ended(windows, folder):
    body = """
        if (count > 1) for (ULONGLONG end = GetTickCount64() + 400; GetTickCount64() < end;);
        else for (int child = 0; child < 5; ++child) _spawnl(_P_WAIT, "program.exe", "program", "spin", NULL);
        return 0;"""
    done = windows.keelrt("doctor", "--json", "--", program_of(windows, folder, body), cwd=folder)
    samples = json.loads(done.stdout)["samples"]
    # More than any one of them can have had.
    assert samples[-1]["job"]["running_seconds"] > 0.55


def test_doctor_names_a_fault_and_keeps_arguments_from_cmd(windows, folder):
    said = windows.keelrt("doctor", "--", program_of(windows, folder, "return 0xC0000135;"), status=0x35).stderr
    assert "0xC0000135 (a DLL was not found)" in " ".join(said.split())
    (folder / "job.cmd").write_text("@exit /b 3")
    windows.keelrt("doctor", "--", "job.cmd", "a b", cwd=folder, status=3)
    assert "cannot hold" in windows.keelrt("doctor", "--", "job.cmd", "a&b", cwd=folder, status=126).stderr


def test_doctor_passes_on_the_arguments_and_status_of_a_command(windows, folder):
    echo = """
        FILE* file = fopen("words", "wb");
        for (int i = 1; i < count; ++i) fwrite(words[i], 2, wcslen(words[i]) + 1, file);
        return 7;"""
    words = ["模型 😀", "", 'a "b" \\"', "C:\\two words\\", "*.c"]
    done = windows.keelrt("doctor", "--", program_of(windows, folder, echo), *words, cwd=folder, status=7)
    assert (folder / "words").read_bytes().decode("utf-16-le").split("\0")[:-1] == words
    assert "ended with status 7" in " ".join(done.stderr.split())


def test_the_zip_holds_the_licences(windows):
    text = (windows.keelrt_program.parents[1] / "share/doc/keelrt/THIRD-PARTY-NOTICES.txt").read_text()
    for name in (
        "cutlass",
        "libjpeg-turbo",
        "libtiff",
        "lerc",
        "libwebp-base",
        "libstdcxx-devel_win-64",
        "mingw-w64-ucrt-x86_64-crt-git",
    ):
        assert f"\n{name} " in text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("#include <windows.h>\nvoid f(void) { MessageBeep(0); }", "needs user32.dll"),
        ('asm(".byte 0xc5, 0xfc, 0x29, 0x04, 0x24");', r"holds `vmovaps %ymm0,\(%rsp\)`"),
        ("int stray(void) { return 0; }", r"Extra: \['stray'\]"),
    ],
)
def test_a_library_that_could_fail_elsewhere_fails_the_release(wine, tmp_path, source, cause):
    (tmp_path / "library.c").write_text(source)
    wine.compile("gcc", "-shared", tmp_path / "library.c", "-o", library := tmp_path / "libkeelrt.dll")
    with pytest.raises(ReleaseError, match=cause):
        WindowsBinary(library, wine.build.environments / "tools").check()


def test_microsofts_runtime_fails_the_release(wine):
    runtime = wine.build.environments / "libraries/Library/bin/vcruntime140.dll"
    with pytest.raises(ReleaseError, match="no licence"):
        WindowsBinary(runtime, wine.build.environments / "tools").check()
