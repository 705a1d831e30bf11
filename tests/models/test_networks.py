"""Whole networks against ONNX Runtime, each at several shapes through one engine."""

import networks
import pytest
from graphs import normal

# No size may need a plan of its own.
pytestmark = pytest.mark.filterwarnings("error::keelrt.Notice")


def test_classifier(every_setting):
    every_setting.check(networks.classifier(), networks.images((1, 64, 64), (3, 37, 51), (2, 1, 1), (5, 96, 32)))


def test_classifier_of_fixed_size(setting):
    setting.check(networks.classifier((2, 3, 112, 112)), networks.images((2, 112, 112)))


def test_segmenter(every_setting):
    every_setting.check(networks.segmenter(), networks.images((1, 32, 32), (2, 20, 44), (1, 128, 96)))


def test_weights_made_at_run_time(setting):
    feeds = [{"x": normal(2, 8, 6, 6, seed=seed), "style": normal(2, 8, seed=seed)} for seed in range(2)]
    setting.check(networks.modulated_generator(), feeds)


@pytest.mark.parametrize("spelling", networks.SPELLINGS)
def test_encoder(every_setting, spelling):
    every_setting.check(
        networks.Encoder(spelling).model(), networks.sentences((2, 13), (1, 1), (3, 64), (4, 131), (1, 7))
    )


def test_sentence_that_is_all_padding(setting):
    (feed,) = networks.sentences((2, 9))
    feed["attention_mask"][1] = 0
    setting.check(networks.Encoder("eager").model(), [feed])


def test_vision_transformer(every_setting):
    every_setting.check(networks.vision_transformer(), networks.images((1, 32, 32), (5, 32, 32)))


def test_detector_tail(setting):
    cases = [(1, 300, 0), (1, 300, 200), (1, 300, 1), (3, 2000, 5000), (1, 1, 3), (2, 50, 20)]
    feeds = [networks.detections(*case) for case in cases]
    session = setting.check(networks.detector_tail(), feeds)
    assert [len(session.run(None, feed)[0]) for feed in feeds[:3]] == [0, 50, 1]


def test_recurrence(setting):
    feeds = [networks.steps(2, 5), networks.steps(2, 1), networks.steps(3, 100, limit=3), networks.steps(1, 40)]
    setting.check(networks.recurrence(), feeds)
