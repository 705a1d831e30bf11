"""Prints docs/reference/operators.md from the importer's tables and the onnx package's list of operators."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import onnx.defs

TABLES = Path(__file__).resolve().parent.parent / "src/onnx/operators"
ROW = re.compile(r'^ +\{"([\w.]+)", [a-z][\w<>:]+\},$', re.MULTILINE)
# The domains of each column.
COLUMNS = (("",), ("ai.onnx.ml",), ("ai.onnx.preview", "ai.onnx.preview.training"), ("com.microsoft",))

OPENING = """# Operators

KeelRT reads the default domain in opsets 1 to 29, the operators of other domains below, and functions that a
model defines itself. Every operator here works with the CPU and with the GPU. Those of the families "text" and "contrib
host", and Cast and Unique on strings, are [steps on the host](values.md#strings); all others run on the device. A model
with any other operator is refused with one message that lists them all; so is an attribute or an input that an operator
does not support, and such an output if something uses it.
[Limits](limits.md) has the exceptions. `scripts/list_operators.py` writes this page.
"""


def in_domains(domains: tuple[str, ...], names: Iterable[str]) -> list[str]:
    parts = (name.rpartition(".") for name in names)
    return sorted(operator for its_domain, _, operator in parts if its_domain in domains)


def page() -> str:
    families = {
        path.stem: ROW.findall(path.read_text()) for path in sorted(TABLES.rglob("*.cpp"), key=lambda path: path.name)
    }
    lines = [OPENING, "| Family | Default domain | ai.onnx.ml | Previews | com.microsoft |", "|---|---|---|---|---|"]
    for family, names in families.items():
        if names:
            cells = " | ".join(", ".join(in_domains(domains, names)) for domains in COLUMNS)
            lines.append(f"| {family.replace('_', ' ')} | {cells} |")
    known = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in onnx.defs.get_all_schemas()}
    missing = ", ".join(sorted(known.difference(*families.values())))
    lines += ["", "## Not supported", "", textwrap.fill(f"Of the operators that ONNX defines: {missing}.", 120)]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
