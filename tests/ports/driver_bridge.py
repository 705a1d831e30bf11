"""Lets the Windows port use this machine's NVIDIA driver under Wine. docs/reference/platforms.md gives the commands.

It writes an nvcuda.dll and an nvml.dll that pass each call on to the Linux library, and libbridge.so, which must be
preloaded so that they can find it.
"""

import argparse
import os
import re
import subprocess
from pathlib import Path

LIBRARIES = {"nvcuda.dll": ("cu", "libcuda.so.1"), "nvml.dll": ("nvml", "libnvidia-ml.so.1")}

LINUX_SIDE = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
static void* find(const char* library, const char* name) {
  void* opened = dlopen(library, RTLD_NOW);
  return opened ? dlsym(opened, name) : NULL;
}
__attribute__((constructor)) static void publish(void) {
  char address[32];
  snprintf(address, sizeof address, "%p", find);
  setenv("KEELRT_BRIDGE", address, 1);
}
"""

# Every argument is an integer or a pointer, and a function does not read those that it does not take.
WINDOWS_SIDE = r"""
#include <stdlib.h>
#define EACH(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p
__attribute__((sysv_abi)) typedef size_t Function(EACH(size_t));
__attribute__((sysv_abi)) typedef Function* Find(const char* library, const char* name);
enum { UNKNOWN_ERROR = 999 };
#define PASS_ON(library, name)                                                                         \
  size_t name(EACH(size_t)) {                                                                          \
    static Function* function;                                                                         \
    if (!function) function = ((Find*)strtoull(getenv("KEELRT_BRIDGE"), NULL, 16))(library, #name);    \
    return function ? function(EACH()) : UNKNOWN_ERROR;                                                \
  }
"""


def compile_library(compiler, source, output):
    subprocess.run([compiler, "-O1", "-shared", "-fPIC", "-xc", "-", "-o", output], input=source, text=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="of the Windows port")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    mingw = re.search(r"CMAKE_C_COMPILER \"(.*)\"", next(options.build.glob("*/*/CMakeCCompiler.cmake")).read_text())[1]
    code = b"".join((options.build / "bin" / name).read_bytes() for name in ("libkeelrt.dll", "keelrt.exe"))
    for name, (prefix, library) in LIBRARIES.items():
        functions = set(re.findall(rf"(?<=\0){prefix}[A-Z]\w+(?=\0)", code.decode("latin-1"), re.ASCII))
        source = WINDOWS_SIDE + "".join(f'PASS_ON("{library}", {function})\n' for function in sorted(functions))
        compile_library(mingw, source, options.output / name)
    compile_library(os.environ.get("CC", "cc"), LINUX_SIDE, options.output / "libbridge.so")


if __name__ == "__main__":
    main()
