"""The models that the programs of this folder run, and the library that offers ONNX Runtime's C API."""

import pytest
from client_models import save_models


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return save_models(tmp_path_factory.mktemp("modèles à part"))


@pytest.fixture(scope="session")
def ort_library(build_dir):
    return build_dir / "lib/keelrt-onnxruntime/libonnxruntime.so.1"
