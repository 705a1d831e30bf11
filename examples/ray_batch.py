"""Batch inference on a Ray cluster, from Parquet files to Parquet files.

The input has a column for each of the model's inputs. The output has its other columns, one for each of the model's
outputs, and `node`, which says where the row ran. Every node needs the keelrt package, and must see the three paths.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import ray

import keelrt

Batch = dict[str, np.ndarray[Any, Any]]


def as_tensor(column: Any) -> np.ndarray[Any, Any]:
    """Parquet's nested lists come as arrays of arrays."""
    array = np.asarray(column)
    is_nested = array.dtype == object and isinstance(array[0], np.ndarray | list)
    return np.stack([as_tensor(each) for each in array]) if is_nested else array


def as_declared(array: np.ndarray[Any, Any], onnx_type: str) -> np.ndarray[Any, Any]:
    """Python's floats and integers are saved with 64 bits."""
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return array if name == "string" else array.astype("float32" if name == "float" else name, casting="same_kind")


def as_column(rows: list[Any]) -> Any:
    """Nested lists, whose type is the same in every file however many boxes, say, a detector found in each row."""
    if not isinstance(rows[0], np.ndarray):
        return rows
    kind = pa.string() if rows[0].dtype == object else pa.from_numpy_dtype(rows[0].dtype)
    for _ in rows[0].shape:
        kind = pa.list_(kind)
    return pa.array([row.tolist() for row in rows], kind)


class Predictor:
    """Each actor loads the model once. Ray shows it only its own GPU."""

    def __init__(self, model: str, device: str, precision: str, threads: int) -> None:
        options = keelrt.SessionOptions(device=device, precision=precision, intra_op_num_threads=threads)
        self.session = keelrt.InferenceSession(model, options)

    def __call__(self, batch: Batch) -> Batch:
        rows = len(next(iter(batch.values())))
        feed = {
            each.name: as_declared(as_tensor(batch.pop(each.name)), each.type) for each in self.session.get_inputs()
        }
        names = [each.name for each in self.session.get_outputs()]
        if clashes := batch.keys() & {*names, "node"}:
            raise ValueError(f"The results would replace the input's columns {sorted(clashes)}; rename those.")
        results = dict(zip(names, self.run(feed, rows), strict=True))
        return batch | results | {"node": np.full(rows, ray.get_runtime_context().get_node_id())}

    def run(self, feed: Batch, rows: int) -> list[Any]:
        """Rows share a run only where the compiler proves that this changes none of them."""
        facts = self.session.batching({name: column.shape for name, column in feed.items()})
        if facts.rows_are_independent:
            return self.session.run(None, feed)
        warnings.warn(f"The rows run one at a time, since {facts.why_not_independent}.", stacklevel=1)
        alone = [self.session.run(None, {name: feed[name][row : row + 1] for name in feed}) for row in range(rows)]
        return [
            as_column([each[0] if facts.outputs_have_batch_axis else each for each in results])
            for results in zip(*alone, strict=True)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an ONNX model or an engine file")
    parser.add_argument("input")
    parser.add_argument("output", help="a folder that does not exist yet")
    parser.add_argument("--address", required=True, help="of the cluster; `auto` on one of its nodes")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor: 0, a fraction or 1")
    parser.add_argument("--precision", default="", help="the default is an engine file's, else fp32")
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()

    ray.init(options.address)
    # So that a cluster without room for every actor is an error, and not a slow job.
    ray.data.DataContext.get_current().wait_for_min_actors_s = 600
    # A block goes to one actor, and the reader may put many files in one.
    rows = ray.data.read_parquet(options.input).repartition(target_num_rows_per_block=8 * options.batch)
    rows.map_batches(
        Predictor,
        fn_constructor_args=(options.model, "cuda" if options.gpus else "cpu", options.precision, options.cpus),
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        batch_size=options.batch,
        num_cpus=options.cpus,
        num_gpus=options.gpus,
    ).write_parquet(options.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
