"""`keelrt verify`: what it prints, and its exit codes. tests/models/test_verify.py has what it finds."""

import os
import re

import numpy as np
import pytest
from cli_support import AFFINE, BUILD, FAILURE, MISUSE, keelrt, refusal, save_model

DEPARTURE = 3


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "affine.onnx", AFFINE)


def test_agreement(model):
    result = keelrt("verify", model, "--device", "cpu", "--shapes", "*:5x3")
    assert re.findall(r"^(\w+): error .*, within the limit of 2.00e-04$", result.stdout, re.MULTILINE) == ["y", "moved"]
    assert result.stdout.endswith("In fp32, every kernel and every output agrees with the reference.\n")
    assert "Checked 2 kernels" in result.stderr


def test_departure(model):
    arguments = ["--device", "cpu", "--shapes", "*:50x3", "--tolerance", "1e-12"]
    output = keelrt("verify", model, *arguments, status=DEPARTURE).stdout
    assert "over the limit of 1.00e-12" in output
    assert 'The first departure is at node "the_product" (MatMul)' in output


def test_overflow(model, tmp_path):
    if not (library := BUILD / "lib/tests/simulated/libkeelrt.so").exists() or not (BUILD / "python").exists():
        pytest.skip("this build has no simulated GPU that can be preloaded")
    np.savez(inputs := tmp_path / "inputs.npz", x=np.float32([[1e4] * 3]), shift=np.float32([[0] * 3]))
    arguments = ["--device", "cuda", "--precision", "fp16", "--input", inputs]
    result = keelrt("verify", model, *arguments, status=DEPARTURE, env=os.environ | {"LD_PRELOAD": str(library)})
    assert 'The first overflow is at node "the_product" (MatMul): its result reaches 120000' in result.stdout


def test_failures_are_not_departures(model):
    assert "not a number from 0 to 1" in refusal("verify", model, "--tolerance", "-1", status=MISUSE)
    assert "absent.onnx" in refusal("verify", model.with_name("absent.onnx"), status=FAILURE)
