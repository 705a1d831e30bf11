"""Makes small files with GPU code, using NVIDIA's own tools. They are also the seeds of the fuzzer `gpu_code`."""

import os
import shutil
import subprocess

HAS_TOOLS = all(shutil.which(tool) for tool in ("ptxas", "fatbinary", "nvcc", "cuobjdump"))
CC = os.environ.get("CC", "cc")

KERNEL = """.version {version}
.target sm_{architecture}
.address_size 64
.visible .entry store(.param .u64 p) {{ .reg .u64 a; ld.param.u64 a, [p]; st.global.u32 [a], 1; ret; }}
"""


def tool(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def image(folder, target, version="8.8"):
    """A cubin for "sm_90a", or PTX for "compute_90"."""
    kind, architecture = target.split("_")
    ptx = folder / f"{target}-{version}.ptx"
    ptx.write_text(KERNEL.format(version=version, architecture=architecture))
    if kind == "compute":
        return ptx
    cubin = ptx.with_suffix(".cubin")
    if not cubin.exists():
        tool("ptxas", f"-arch={target}", ptx, "-o", cubin)
    return cubin


def fatbin(path, *targets, mode="none", version="8.8"):
    images = [
        f"--image3=kind={'elf' if target.startswith('sm') else 'ptx'},sm={target.split('_')[1]},"
        f"file={image(path.parent, target, version)}"
        for target in targets
    ]
    everything = [] if mode == "none" else ["--compress-all"]
    tool("fatbinary", f"--create={path}", "--64", f"--compress-mode={mode}", *everything, *images)
    return path


def binary(path, *fatbins, section=".nv_fatbin", options=()):
    """An object, for a path that ends in .o, and else a shared library."""
    source = path.with_name(f"{path.name}.s")
    included = "".join(f'.balign 8\n.incbin "{each}"\n' for each in fatbins)
    source.write_text(f'.section .note.GNU-stack,"",@progbits\n.section {section},"a"\n{included}')
    tool(CC, *(["-c"] if path.suffix == ".o" else ["-shared", "-nostdlib"]), source, *options, "-o", path)
    return path


def archive(path, *members):
    tool(tool(CC, "-print-prog-name=ar").strip(), "rc", path, *members)
    return path
