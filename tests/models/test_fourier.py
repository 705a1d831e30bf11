"""Fourier transforms that are too long for one matrix product, against NumPy."""

import numpy as np
import pytest
from checking import assert_close
from graphs import Graph, normal


def parts(z):
    return np.stack([z.real, z.imag], -1)


def as_complex(x):
    return np.float64(x) @ np.array([1, 1j])[: x.shape[-1]]


def transformer(device, shape, *length, dtype=np.float32, **attributes):
    g = Graph(20)
    session = device.load(g.model(g.DFT(g.input("x", shape, dtype), *length, **attributes)))
    return lambda x: session.run(None, {"x": x})[0]


# The number of parts, the attributes, and NumPy's function.
FORMS = {
    "real": (1, {"onesided": 1}, np.fft.rfft),
    "complex": (2, {}, np.fft.fft),
    "inverse": (2, {"inverse": 1}, np.fft.ifft),
    "real inverse": (2, {"inverse": 1, "onesided": 1}, np.fft.irfft),
}


def expected(form, x, length=None):
    z = as_complex(x)
    y = parts(FORMS[form][2](z.real if form == "real" else z, length))
    return np.asarray(y[..., :1] if form == "real inverse" else y, x.dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("length", [4096, 2 * 1031, 2053], ids=["smooth", "large factor", "prime"])
def test_fixed_lengths(device, form, length):
    x = normal(2, length, FORMS[form][0])
    assert_close(transformer(device, x.shape, **FORMS[form][1])(x), expected(form, x), 1e-5)


@pytest.mark.filterwarnings("error::keelrt.Notice")
@pytest.mark.parametrize("form", FORMS)
def test_one_plan_serves_every_length(device, form):
    transform = transformer(device, ["rows", "n", FORMS[form][0]], **FORMS[form][1])
    for rows, length in [(2, 2049), (3, 12), (1, 20011), (0, 3000), (2, 2049)]:
        x = normal(rows, length, FORMS[form][0])
        assert_close(transform(x), expected(form, x), 1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_a_length_from_data_pads_or_cuts(device, form):
    g, x = Graph(20), normal(2, 2500, FORMS[form][0])
    session = device.load(g.model(g.DFT(g.input("x", x.shape), g.input("n", [], np.int64), **FORMS[form][1])))
    for length in (7, 2100, 6001):
        assert_close(session.run(None, {"x": x, "n": np.array(length)})[0], expected(form, x, length), 1e-5)


@pytest.mark.parametrize("declared", [300_000, "n"])
def test_a_length_whose_matrix_would_not_fit_in_memory(device, declared):
    x = normal(1, 300_000, 1)
    assert_close(transformer(device, [1, declared, 1], onesided=1)(x), expected("real", x), 1e-5)


@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 1e-12), (np.float16, 2e-3)])
def test_other_types(device, dtype, limit):
    x = normal(1, 2053, 2).astype(dtype)
    assert_close(transformer(device, x.shape, dtype=dtype)(x), expected("complex", x), limit)


def test_a_nan_stays_in_its_row(device):
    x = normal(3, 2053, 2)
    x[1, 5, 0] = np.nan
    got = transformer(device, x.shape)(x)
    assert np.isnan(got[1]).all()
    assert_close(got[::2], expected("complex", x[::2]))


def test_long_frames(setting):
    g, x, window = Graph(17), normal(2, 9000, 1) - 1, np.float32(np.hanning(4096))
    (got,) = setting.load(g.model(g.STFT(g.input("x", [2, "n", 1]), 2000, window))).run(None, {"x": x})
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 4096, 1)[:, ::2000]
    assert_close(got, np.float32(parts(np.fft.rfft(frames * window))), setting.limit)
    if setting.precision == "fp32":
        assert (got[:, :, 0, 1] > 0).all(), "the phase of a negative mean is pi, not -pi"
