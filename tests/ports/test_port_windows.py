"""What the command does otherwise on Windows: where the driver comes from, names of files, and child processes."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import AFFINE, save_model
from doctor_support import BROKEN, causes

from release_tools import ROOT, ReleaseError
from windows_binaries import WindowsBinary

FEED = {"x": np.ones((1, 3), np.float32), "shift": np.zeros((1, 3), np.float32)}


@pytest.fixture
def model(folder):
    return save_model(folder / "model.onnx", AFFINE)


def test_the_driver_comes_only_from_the_system_folder(windows, folder):
    (header,) = Path(sys.prefix).glob("targets/*/include/nvml.h")
    windows.compile("gcc", "-shared", f"-I{header.parent}", ROOT / "tests/cli/mock_nvidia.c", "-o", folder / "mock.dll")
    program = shutil.copytree(windows.keelrt_program.parent, folder / "bin") / "keelrt.exe"
    env = {"MOCK_INIT_ERROR": "999", "WINEPATH": windows.word(folder)}

    def report_with_driver_in(*places):
        copies = [shutil.copy(folder / "mock.dll", at / name) for at in places for name in ("nvcuda.dll", "nvml.dll")]
        try:
            return json.loads(windows.run(program, "doctor", "--json", env=env, cwd=folder, status=BROKEN).stdout)
        finally:
            for copy in copies:
                copy.unlink()

    passed_over = report_with_driver_in(folder, program.parent)
    assert "no-driver-library" in causes(passed_over) and passed_over["machine"]["gpus"] == []
    loaded = report_with_driver_in(Path(windows.env["WINEPREFIX"]) / "drive_c/windows/system32")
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
    [("a:b.plan", "allows no :"), ("what?.plan", "allows no ?"), ("NUL", "not a plain file")],
)
def test_names_that_are_no_files(windows, model, folder, name, cause):
    assert cause in windows.keelrt("build", model, "-o", f".\\{name}", cwd=folder, status=1).stderr
    assert list(folder.iterdir()) == [model]


def test_names_that_differ_in_case_are_one_file(windows, model, folder):
    flags = ("-o", folder / "É.plan", "--timing-cache", folder / "é.PLAN")
    assert "cannot be both" in windows.keelrt("build", model, *flags, status=1).stderr


def test_doctor_passes_on_the_arguments_and_status_of_a_command(windows, folder):
    source = r"""
        #include <stdio.h>
        #include <wchar.h>
        int wmain(int count, wchar_t** words) {
          FILE* file = fopen("words", "wb");
          for (int i = 1; i < count; ++i) fwrite(words[i], 2, wcslen(words[i]) + 1, file);
          return 7;
        }"""
    (folder / "echo.c").write_text(source)
    windows.compile("gcc", "-municode", folder / "echo.c", "-o", folder / "echo.exe")
    words = ["模型 😀", "", 'a "b" \\"', "C:\\two words\\", "*.c"]
    done = windows.keelrt("doctor", "--", folder / "echo.exe", *words, cwd=folder, status=7)
    assert (folder / "words").read_bytes().decode("utf-16-le").split("\0")[:-1] == words
    assert "ended with status 7" in " ".join(done.stderr.split())


def test_the_zip_holds_the_licences(windows):
    text = (windows.keelrt_program.parents[1] / "share/doc/keelrt/THIRD-PARTY-NOTICES.txt").read_text()
    for name in ("cutlass", "libjpeg-turbo", "libstdcxx-devel_win-64", "mingw-w64-ucrt-x86_64-crt-git"):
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
