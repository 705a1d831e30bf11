"""Prints docs/operators.md from the importer's tables and the onnx package's list of operators."""

import re
import textwrap
from pathlib import Path

import onnx.defs

TABLES = Path(__file__).resolve().parent.parent / "src/onnx/operators"
ROW = re.compile(r'^ +\{"([\w.]+)", [\w<>:]+\},$', re.MULTILINE)
MICROSOFT = "com.microsoft."

OPENING = """# Operators

KeelRT reads the default domain from opset 7 on, and functions that a model defines itself. Every operator here runs on
the CPU and on the GPU. A model with any other is refused with one message that lists them all; so is an attribute that
an operator does not support. [Limits](limits.md) has the exceptions. `scripts/list_operators.py` writes this page.
"""


def page() -> str:
    families = {path.stem: sorted(ROW.findall(path.read_text())) for path in sorted(TABLES.glob("*.cpp"))}
    lines = [OPENING, "| Family | Default domain | com.microsoft |", "|---|---|---|"]
    for family, names in families.items():
        standard = ", ".join(name for name in names if not name.startswith(MICROSOFT))
        microsoft = ", ".join(name.removeprefix(MICROSOFT) for name in names if name.startswith(MICROSOFT))
        if names:
            lines.append(f"| {family.replace('_', ' ')} | {standard} | {microsoft} |")
    known = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    missing = ", ".join(sorted(known.difference(*families.values())))
    lines += [
        "",
        "## Not supported",
        "",
        textwrap.fill(f"Of the default domain: {missing}. No operator of ai.onnx.ml.", 120),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
