"""The peers of image_job.py: a folder of JPEGs through resnet50 with PyTorch's DataLoader, into a .npy file."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import io, transforms
from torchvision.transforms.v2 import functional

from models import suite

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
USUAL = transforms.Compose(
    [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
)


def usual_image(path: str) -> torch.Tensor:
    """As in torchvision's examples."""
    return USUAL(Image.open(path).convert("RGB"))


def tuned_image(path: str) -> torch.Tensor:
    """libjpeg-turbo and PyTorch's AVX2 resize, on bytes with channels last."""
    image = io.decode_jpeg(io.read_file(path), io.ImageReadMode.RGB)
    return functional.center_crop(functional.resize(image, [256], antialias=True), [224, 224]).permute(1, 2, 0)


class Files:
    def __init__(self, paths: list[Path], load: Callable[[str], torch.Tensor]) -> None:
        self.paths, self.load = [str(path) for path in paths], load

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.load(self.paths[index])


class Peer:
    """The tuned form also normalises on the device, and replays the model from a CUDA graph."""

    def __init__(self, device: str, precision: str) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        self.device, self.is_on_gpu = device, device != "cpu"
        self.dtype = {"fp32": torch.float32, "fp16": torch.float16}[precision]
        self.model = suite.build("resnet50").to(device, self.dtype, memory_format=torch.channels_last)
        self.mean, self.std = (255 * torch.tensor(each, device=device) for each in (MEAN, STD))

    def from_floats(self, images: torch.Tensor) -> torch.Tensor:
        images = images.to(self.device, non_blocking=True)
        return self.model(images.to(self.dtype, memory_format=torch.channels_last)).float()

    def from_bytes(self, images: torch.Tensor) -> torch.Tensor:
        images = (images.to(self.device, non_blocking=True) - self.mean) / self.std
        return self.model(images.to(self.dtype).permute(0, 3, 1, 2)).float()

    def graph_from_bytes(self, batch: int) -> Callable[[torch.Tensor], torch.Tensor]:
        pixels = torch.zeros((batch, 224, 224, 3), dtype=torch.uint8, device=self.device)
        self.from_bytes(pixels)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            scores = self.from_bytes(pixels)

        def replay(images: torch.Tensor) -> torch.Tensor:
            pixels[: len(images)].copy_(images, non_blocking=True)
            graph.replay()
            return scores[: len(images)]

        return replay

    def seconds(self, paths: list[Path], output: Path, tuned: bool, batch: int, workers: int, rounds: int) -> float:
        """The best pass. The workers are started and cuDNN has chosen its kernels before any is timed."""
        forward: Any = self.from_floats
        if tuned:
            forward = self.graph_from_bytes(batch) if self.is_on_gpu else self.from_bytes
        loader = torch.utils.data.DataLoader(
            Files(paths, tuned_image if tuned else usual_image),
            batch_size=batch,
            num_workers=workers,
            pin_memory=self.is_on_gpu,
            persistent_workers=True,
        )
        for images in itertools.islice(loader, 2 * workers):
            forward(images)
            forward(images[: len(paths) % batch or batch])
        scores = torch.empty((len(paths), 1000), pin_memory=self.is_on_gpu)
        times = []
        for _ in range(rounds):
            batches = iter(loader)  # waits for what the workers still had in hand
            start = time.perf_counter()
            for number, images in enumerate(batches):
                scores[number * batch :][: len(images)].copy_(forward(images), non_blocking=True)
            if self.is_on_gpu:
                torch.cuda.synchronize()
            np.save(output, scores.numpy())
            times.append(time.perf_counter() - start)
        return min(times)
