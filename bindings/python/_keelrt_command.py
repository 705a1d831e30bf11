"""The wheel's `keelrt` command. It stands outside the package, so that starting it does not import NumPy."""

import os
import signal
import sys

PACKAGE = os.path.join(os.path.dirname(__file__), "keelrt")


def main() -> None:
    if sys.platform == "win32":
        import subprocess

        # Windows has no exec, so this process waits. The program gets Ctrl-C too, and decides when to end.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, signal.SIG_IGN)
        sys.exit(subprocess.call([os.path.join(PACKAGE, "keelrt.exe"), *sys.argv[1:]], close_fds=False))
    else:
        # Python ignores these signals, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        program = os.path.join(PACKAGE, "bin", "keelrt")
        os.execv(program, [program, *sys.argv[1:]])
