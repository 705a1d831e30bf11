"""PyTorch training loops with a known limit, for `keelrt doctor -- COMMAND` to tell apart.

healthy    a convolutional network on large batches that are already on the GPU
starved    the same network, fed JPEGs by one DataLoader worker
unaided    the same, with no worker: the training process decodes them itself
launches   a deep, narrow perceptron on small batches, whose kernels take less time than their launches
narrow     that perceptron's step in a CUDA graph, which keeps the GPU "busy" with kernels that use almost none of it
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

LOOPS = ("healthy", "starved", "unaided", "launches", "narrow")
BATCH, SIDE, CLASSES = 64, 224, 10


class Photos:
    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(suffix=".jpg")  # noqa: SIM115
        noise = np.random.default_rng(0).integers(0, 256, (188, 250, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((500, 375)).save(self.file.name, quality=90)

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open(self.file.name) as photo:
            return torch.from_numpy(np.array(photo.resize((SIDE, SIDE)))), index % CLASSES


def trainer(network: Any) -> Callable[[Any, Any], None]:
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-3)

    def step(inputs: Any, labels: Any) -> None:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()

    return step


def convolutional(loop: str, device: str) -> Iterator[None]:
    layers = [nn.Conv2d(3, 256, 4, stride=4)]
    for _ in range(4):
        layers += [nn.BatchNorm2d(256), nn.ReLU(), nn.Conv2d(256, 256, 3, padding=1)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, CLASSES))
    step = trainer(network.to(device, memory_format=torch.channels_last))
    batches = torch.utils.data.DataLoader(Photos(), BATCH, num_workers=int(loop == "starved"))
    if loop == "healthy":
        batches = itertools.repeat([part.to(device) for part in next(iter(batches))])
    for pixels, labels in batches:
        step(pixels.to(device).permute(0, 3, 1, 2) / 255, labels.to(device))
        yield


def perceptron(loop: str, device: str) -> Iterator[None]:
    layers = [layer for _ in range(30) for layer in (nn.Linear(32, 32), nn.Tanh())]
    step = trainer(nn.Sequential(*layers).to(device))
    batch = torch.randn(8, 32, device=device), torch.arange(8, device=device)
    if loop == "launches":
        while True:
            step(*batch)
            yield
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        step(*batch)
    with torch.cuda.graph(graph, stream=stream):
        step(*batch)
    while True:
        graph.replay()
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("loop", choices=LOOPS)
    parser.add_argument("--seconds", type=float, default=5, help="after the first step")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    steps = (perceptron if given.loop in ("launches", "narrow") else convolutional)(given.loop, given.device)
    next(steps)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < given.seconds:
        next(steps)
        count += 1
    torch.zeros(1, device=given.device).item()  # waits for the steps that are queued
    print(f"{given.loop}: {count / (time.perf_counter() - start):.1f} steps/s")


if __name__ == "__main__":
    main()
