"""Runs Python programs with KeelRT in ONNX Runtime's place."""

import argparse
import os
import signal
import site
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from keelrt import _children, _which
from keelrt._errors import Error, InvalidArgument
from keelrt._startup import _keelrt_hook as hook

_USAGE = """python -m keelrt [--onnxruntime-version X.Y.Z] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]
       python -m keelrt [--onnxruntime-version X.Y.Z] --enable
       python -m keelrt --disable | --which [PID]"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m keelrt", _USAGE, __doc__, allow_abbrev=False)
    parser.add_argument(
        "--onnxruntime-version", metavar="X.Y.Z", help=f"the release to report; the default is {hook.NEWEST_VERSION}"
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--enable", action="store_true", help="use KeelRT in every program of this environment")
    action.add_argument("--disable", action="store_true", help="undo --enable")
    action.add_argument(
        "--which",
        nargs="?",
        type=int,
        const=os.getpid(),
        metavar="PID",
        help="say which runtime this environment uses, or a running process and its children",
    )
    return parser


def _program_start(arguments: list[str]) -> int:
    """From there on the arguments are Python's."""
    for index, argument in enumerate(arguments):
        is_value = index > 0 and arguments[index - 1] in ("--onnxruntime-version", "--which")
        if not (is_value or argument.startswith("--") or argument == "-h"):
            return index
    return len(arguments)


def _interpreter_flags() -> list[str]:
    """What stood before `-m keelrt`, which may also be written as `-umkeelrt`."""
    flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    last = flags.pop().removesuffix("keelrt") or flags.pop()
    return flags if last == "-m" else [*flags, last.removesuffix("m")]


def _run(program: list[str], version: str | None) -> NoReturn:
    """In a new interpreter, since this one has imported NumPy, which a program may want to configure first."""
    if _children.ignores_environment():
        raise InvalidArgument("under -E, -I or -S a program needs --enable, or a call of replace_onnxruntime()")
    if program[0].startswith("-") and program[0][:2] not in ("-", "-m", "-c"):
        raise InvalidArgument(f"Python's own flags, such as {program[0]}, go before -m keelrt")
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        raise InvalidArgument(f"there is no script {program[0]}. The command for models is `keelrt`, without python -m")
    _children.set_environment(version)
    command = [sys.executable, *_interpreter_flags(), *program]
    if os.name == "nt":  # There a process cannot become another program, and Ctrl+C reaches both.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _switch_file() -> Path:
    """Python runs the line in this file as it starts."""
    user = Path(site.getusersitepackages())
    is_for_user = sys.prefix == sys.base_prefix and Path(__file__).is_relative_to(user)
    return (user if is_for_user else Path(sysconfig.get_path("purelib"))) / "keelrt-replaces-onnxruntime.pth"


def _switch(is_on: bool, version: str | None) -> NoReturn:
    file = _switch_file()
    if is_on:
        version = "" if version is None else _children.checked_version(version)
        partial = file.with_suffix(f".{os.getpid()}")  # Other processes may be starting.
        partial.write_text(hook.installing_code(f"{file} enables it", version) + "\n", "ascii")
        partial.replace(file)
    else:
        file.unlink(missing_ok=True)
    # A new process shows what really holds now. This one may have taken its version from the former file.
    environment = {name: value for name, value in os.environ.items() if name != hook.VERSION_VARIABLE}
    sys.exit(subprocess.call([sys.executable, *_interpreter_flags(), "-m", "keelrt", "--which"], env=environment))


def main() -> None:
    parser, arguments = _parser(), sys.argv[1:]
    start = _program_start(arguments)
    options, program = parser.parse_args(arguments[:start]), arguments[start:]
    if bool(program) == (options.enable or options.disable or options.which is not None):
        parser.error("give one of a program, --enable, --disable and --which")
    if options.onnxruntime_version is not None and not (program or options.enable):
        parser.error("--onnxruntime-version goes with a program or with --enable")
    try:
        if program:
            _run(program, options.onnxruntime_version)
        if options.which is None:
            _switch(options.enable, options.onnxruntime_version)
        report = _which.in_environment() if options.which == os.getpid() else _which.in_process(options.which)
        # A path may hold letters that the output's encoding lacks, as it does in a pipe on Windows.
        sys.stdout.buffer.write(f"{report}\n".encode(sys.stdout.encoding, "backslashreplace"))
    except (Error, OSError) as error:
        sys.exit(f"keelrt: {error}")


if __name__ == "__main__":
    main()
