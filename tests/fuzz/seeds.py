"""Writes the first inputs of a fuzzer: `seeds.py model|tensors|archives|gpu_code|images|requests FOLDER`."""

import gzip
import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parent.parent / "models"))
sys.path.insert(0, str(Path(__file__).parent.parent / "cli"))

LARGEST = 4096
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def with_constants(folder):
    """Every input but the first becomes an initializer, so that mutations reach axes, shapes and weights."""
    model = onnx.load(folder / "model.onnx")
    for index, value in enumerate(model.graph.input):
        if index > 0 and value.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb"))
            model.graph.initializer[-1].name = value.name
    for dim in [dim for value in model.graph.input[:1] for dim in value.type.tensor_type.shape.dim[:1]]:
        dim.dim_param = "n"
    return model


def models():
    import networks

    for folder in sorted(NODE_TESTS.iterdir()):
        yield (folder / "model.onnx").read_bytes()
        yield with_constants(folder).SerializeToString()
    for model in (networks.recurrence(), networks.detector_tail()):
        yield model.SerializeToString()


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def tensors():
    for dtype in ("?", "u1", "<i2", ">i4", "<i8", "<f2", ">f4", "<f8"):
        array = np.arange(12).reshape(2, 3, 2).astype(dtype)
        for version in ((1, 0), (2, 0), (3, 0)):
            yield saved(np.lib.format.write_array, np.asfortranarray(array) if version[0] == 2 else array, version)
        yield saved(np.savez, first=array, second=array[0, 0, 0])
        yield saved(np.savez_compressed, first=array, empty=array[:0])
    for path in sorted(NODE_TESTS.glob("*/test_data_set_0/output_0.pb")):
        yield path.read_bytes()


def archives():
    header_bytes = 32
    for path in sorted(Path(__file__).parent.parent.glob("cli/fixtures/format*")):
        yield path.read_bytes()[header_bytes:]


def gpu_code():
    from gpu_binaries import archive, binary, fatbin, image

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [image(folder, "sm_90a")]
        for mode in ("none", "speed", "size"):
            paths.append(fatbin(folder / f"{mode}.fatbin", "sm_75", "compute_90a", mode=mode))
        for section in (".nv_fatbin", "__nv_relfatbin", ".rodata"):
            paths.append(binary(folder / f"{section}.o", paths[2], section=section))
        paths.append(archive(folder / "objects.a", paths[4]))
        compact = ["-Wl,-z,noseparate-code,-z,norelro,--no-as-needed", "-s", "-lm"]
        paths.append(binary(folder / "library.so", paths[3], options=compact))
        yield from (path.read_bytes() for path in paths)


def requests():
    """The first byte says what the rest is; see requests.cpp."""

    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    def post(body, *headers):
        return "\r\n".join(["hPOST /v2/models/a%20b/versions/1/infer?x HTTP/1.1", *headers, "", ""]).encode() + body

    shared = {"shared_memory_region": "r", "shared_memory_offset": 8, "shared_memory_byte_size": 4}
    outputs = [{"name": "y", "parameters": {"binary_data": False, "classification": 2, **shared}}]
    typed = {"BOOL": True, "UINT8": 255, "INT16": -3, "UINT64": 2**64 - 1, "FP16": 0.5, "FP32": 1e-3, "BYTES": "é"}
    for name, value in typed.items():
        x = {"name": "x", "datatype": name, "shape": [2, 1], "data": [[value], [value]]}
        request = {"id": "a", "inputs": [x], "outputs": outputs, "parameters": {"priority": 1, "timeout": 5}}
        text = json.dumps(request, sort_keys=len(name) == 4).encode()
        yield b"j\xef\xbb\xbf/* a */" + text
        tensor = field(1, b"x") + field(2, name.encode()) + field(3, b"\1")
        parameter = field(4, field(1, b"shared_memory_offset") + field(2, b"\x10\x08"))
        yield b"g" + field(1, b"m") + field(5, tensor) + field(6, field(1, b"y")) + field(7, bytes(4))
        yield b"g" + field(5, tensor + parameter + field(5, field(2, b"\1") + field(6, bytes(4))))
    yield post(b"%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(text), text), "Transfer-Encoding: chunked", "Origin: null")
    yield post(packed := gzip.compress(text), f"Content-Length: {len(packed)}", "Content-Encoding: gzip")
    head = b'{"inputs":[{"name":"x","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}'
    lengths = f"Content-Length: {len(head) + 5}", f"Inference-Header-Content-Length: {len(head)}"
    yield post(head + b"\1\0\0\0a", *lengths, "Authorization: Bearer a", "Expect: 100-continue")
    yield b'c{"name": "r", "raw_handle": "AAAA", "device_id": 0, "byte_size": 8}'
    yield b"""pname: 'm' # a\r\n input [{name: "x" data_type: TYPE_FP32 dims: [-1, 3] reshape {shape: []}}]
        dynamic_batching {priority_queue_policy {key: 1 value {timeout_action: DELAY}}} instance_group {kind: 1}
        parameters {key: "a" value {string_value: "b"}} version_policy {all {}}"""


def genai_config():
    decoder = {"num_hidden_layers": 2, "head_size": 8, "inputs": {"past_key_names": "k%d"}, "outputs": {"logits": "y"}}
    model = {"vocab_size": 9, "context_length": 64, "eos_token_id": [1, 2], "decoder": decoder}
    text = json.dumps({"model": model, "search": {"do_sample": True, "top_k": 5, "top_p": 0.5, "num_beams": 1}})
    yield from (text.encode(), text.encode("utf-16"))


def images():
    from image_files import other_bmps, tiff
    from PIL import Image

    pixels = np.arange(12 * 12 * 4, dtype=np.uint8).reshape(12, 12, 4)
    yield from (*other_bmps(3, 12).values(), tiff(pixels, tile=16), tiff(pixels, ">", planar=True))
    for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP"):
        Image.fromarray(pixels[..., :3]).save(file := io.BytesIO(), kind)
        yield file.getvalue()


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    makers = {maker.__name__: maker for maker in (tensors, archives, genai_config, gpu_code, images, requests)} | {
        "model": models
    }
    for number, seed in enumerate(makers[kind]()):
        if len(seed) <= LARGEST:
            Path(folder, f"seed{number}").write_bytes(seed)
