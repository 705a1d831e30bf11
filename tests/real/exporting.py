"""Exports a PyTorch module with either exporter, once."""

import ast
import hashlib
import inspect
import warnings

import sources
import torch

EXPORTERS = ["torchscript", "dynamo"]


def exported(name, exporter, opset, make, *arguments):
    """`make(*arguments)` gives a module, an example feed, and for each input the names of its dynamic axes by position.

    The file is kept under a digest of PyTorch's version and of the code around `make`, so a change exports it again.
    """

    def write(path):
        torch.manual_seed(0)
        module, feed, axes = make(*arguments)
        if exporter == "dynamo":
            # The module takes its inputs as *args.
            shapes = tuple(dict.fromkeys(axes.get(each, ()), torch.export.Dim.AUTO) for each in feed)
            options = {"dynamo": True, "dynamic_shapes": (shapes,), "verbose": False}
        else:
            options = {"dynamo": False, "dynamic_axes": axes}
        example = tuple(map(torch.from_numpy, feed.values()))
        with warnings.catch_warnings(action="ignore"):
            module.eval().requires_grad_(False)
            torch.onnx.export(module, example, str(path), input_names=list(feed), opset_version=opset, **options)

    code = ast.dump(ast.parse(inspect.getsource(inspect.getmodule(make))))
    digest = hashlib.sha256(f"{torch.__version__} {code}".encode()).hexdigest()[:8]
    return sources.made(f"{name}_{exporter}{opset}_{digest}", write)


class Called(torch.nn.Module):
    """A function of tensors, and the modules whose weights it uses."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function = function
        self.used = torch.nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs)
