"""Adds a model's prediction to each row of a CSV file. The model has an input for each column that it reads.

python examples/tabular.py MODEL TABLE.csv
"""

import argparse
import csv
import sys
from pathlib import Path

import keelrt

NUMBERS = {"tensor(float)": float, "tensor(double)": float, "tensor(int64)": int}

parser = argparse.ArgumentParser(description="Adds a model's prediction to each row of a CSV file.")
parser.add_argument("model", type=Path)
parser.add_argument("table", type=Path)
parser.add_argument("--delimiter", default=",")
parser.add_argument("--decimal", default=".", choices=".,")
parser.add_argument("--encoding", default="utf-8-sig")
given = parser.parse_args()

# A GPU would spend longer on the copies than the CPU does on a forest.
session = keelrt.InferenceSession(given.model, keelrt.SessionOptions(device="cpu"))
try:
    with given.table.open(encoding=given.encoding, newline="") as file:
        reader = csv.reader(file, delimiter=given.delimiter)
        lines = {line: cells for line, row in enumerate(reader, 1) if any(cells := [cell.strip() for cell in row])}
except UnicodeError as error:
    parser.error(f"{given.table} needs another --encoding: {error}")
if len(lines) < 2:
    parser.error(f"{given.table} needs a header and at least one row")
header = lines.pop(min(lines))
rows = list(lines.values())

feed: dict[str, list[list[float | str]]] = {}
for each in session.get_inputs():
    if each.name not in header:
        parser.error(
            f"{given.table} has no column {each.name!r}; its header is {header}. Rename one, or give --delimiter"
        )
    column, number = header.index(each.name), NUMBERS.get(each.type)
    feed[each.name] = []
    for line, row in lines.items():
        if len(row) != len(header):
            parser.error(f"line {line} has {len(row)} cells, but the header has {len(header)}")
        try:
            # The marks change places, so that 1.234 is refused and not misread where a comma is the decimal mark.
            text = row[column].translate(str.maketrans(f".{given.decimal}", f"{given.decimal}."))
            feed[each.name].append([number(text) if number else row[column]])
        except ValueError:
            parser.error(
                f"line {line}: {each.name} is {row[column]!r}, which is no number with --decimal {given.decimal}"
            )

# One call for all rows is far quicker than a call for each.
predictions = session.run(None, feed)[0].reshape(len(rows), -1).tolist()
writer = csv.writer(sys.stdout, delimiter=given.delimiter, lineterminator="\n")
writer.writerow([*header, "prediction"])
writer.writerows(row + prediction for row, prediction in zip(rows, predictions, strict=True))
