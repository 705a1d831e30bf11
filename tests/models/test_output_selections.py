"""A run that asks for some of the outputs skips the steps of the others, and gives the answers of a whole run."""

import itertools

import numpy as np
import pytest
from graphs import Graph, normal
from numpy.testing import assert_array_equal

import keelrt

pytestmark = pytest.mark.filterwarnings("error")


def open_session(model, setting):
    return keelrt.InferenceSession(model.SerializeToString(), setting.options())


def test_a_lookup_that_is_not_asked_for_does_not_run(device):
    g = Graph()
    x = g.input("x", ["n", 4])
    product = g.MatMul(x, g.weights(4, 4))
    session = open_session(g.model(product, looked_up := g.Gather(product, g.input("at", ["k"], np.int64))), device)
    good, bad = ({"x": normal(2, 4), "at": np.array([at])} for at in (1, 9))
    for _ in range(4):
        assert_array_equal(session.run([product], bad)[0], session.run(None, good)[0])
        for names in (None, [looked_up]):
            with pytest.raises(keelrt.InvalidArgument, match="out of range"):
                session.run(names, bad)


def test_every_choice_of_outputs_has_the_bits_of_a_whole_run(setting):
    g = Graph()
    x = g.input("x", ["n", 16])
    hidden = g.Relu(g.MatMul(x, g.weights(16, 16)))
    total = g.Add(hidden, x)
    normed = g.LayerNormalization(total, g.weights(16))
    joined = g.Concat(g.Exp(hidden), g.MatMul(normed, g.weights(16, 8)), axis=1)
    found = g.NonZero(hidden)
    names = [total, normed, joined, g.Add(found, found), g.Softmax(g.MatMul(total, g.weights(16, 8)))]
    model = g.model(*names)
    choices = [list(each) for count in (1, 2) for each in itertools.combinations(names, count)]
    # A session keeps steps apart for eight choices, and runs them all for any further one.
    for some in (choices, choices[::-1]):
        session = open_session(model, setting)
        for rows, choice in itertools.product((3, 5), some):
            found = session.run(choice, feed := {"x": normal(rows, 16, seed=len(choice) + names.index(choice[0]))})
            whole = dict(zip(names, session.run(None, feed), strict=True))
            for name, value in zip(choice, found, strict=True):
                assert_array_equal(value, whole[name])
