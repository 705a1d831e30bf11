"""The C++ tests of each port, under its emulator."""

import re

import pytest


def passed_cases(emulator, name, selection):
    (program,) = (emulator.build.folder / "bin").glob(f"keel_{name}_test*")
    said = emulator.run(program, f"--gtest_filter={selection}", "--gtest_brief=1").stdout
    return int(re.search(r"PASSED  \] (\d+) tests", said)[1])


def test_the_unit_tests(emulator):
    # qemu itself may abort when the child of a fork starts a thread.
    assert passed_cases(emulator, "unit", "-*ChildOfAFork") > 50


@pytest.mark.long
def test_every_kernel(emulator):
    assert passed_cases(emulator, "backend", "*/cpu*") > 100


def test_the_integer_kernels(emulator):
    assert passed_cases(emulator, "backend", "Integer*/cpu*" if emulator.is_windows else "Integer*/cpu_neon_dot") > 5
