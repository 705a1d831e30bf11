"""The C++ tests of each port, under its emulator."""

import re

import pytest


def passed_cases(emulator, name, selection):
    (program,) = (emulator.build.folder / "bin").glob(f"keel_{name}_test*")
    said = emulator.run(program, f"--gtest_filter={selection}", "--gtest_brief=1").stdout
    return int(re.search(r"PASSED  \] (\d+) tests", said)[1])


@pytest.mark.parametrize("emulator", [pytest.param("qemu", marks=pytest.mark.long), "wine"], indirect=True)
def test_the_unit_tests(emulator):
    # qemu itself may abort when the child of a fork starts a thread.
    assert passed_cases(emulator, "unit", "-*ChildOfAFork") > 50


@pytest.mark.long
def test_every_kernel(emulator):
    assert passed_cases(emulator, "backend", "*/cpu*") > 100


@pytest.mark.long
def test_the_integer_kernels_of_arm64(qemu):
    assert passed_cases(qemu, "backend", "Integer*/cpu_neon_dot") > 5
