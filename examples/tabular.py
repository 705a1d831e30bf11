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
parser.add_argument("--encoding", default="utf-8-sig")
given = parser.parse_args()

# A GPU would spend longer on the copies than the CPU does on a forest.
session = keelrt.InferenceSession(given.model, keelrt.SessionOptions(device="cpu"))
try:
    with given.table.open(encoding=given.encoding, newline="") as file:
        lines = [[cell.strip() for cell in row] for row in csv.reader(file, delimiter=given.delimiter)]
    header, *rows = filter(any, lines)
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    feed = {
        each.name: [[NUMBERS.get(each.type, str)(cell)] for cell in columns[each.name]] for each in session.get_inputs()
    }
except KeyError as name:
    parser.error(f"{given.table} has no column {name}; its header is {header}. Rename one, or give --delimiter")
except ValueError as error:
    parser.error(f"{given.table} is not a table of this model's values with this --delimiter and --encoding: {error}")

# One call for all rows is far quicker than a call for each.
predictions = session.run(None, feed)[0].reshape(len(rows), -1).tolist()
writer = csv.writer(sys.stdout, delimiter=given.delimiter, lineterminator="\n")
writer.writerow([*header, "prediction"])
writer.writerows(row + prediction for row, prediction in zip(rows, predictions, strict=True))
