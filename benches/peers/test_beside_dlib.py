"""`pytest benches` times fastlm beside dlib's predictor in one run, on one thread."""

import fastlm
from benches.peers.faces import dlib_call, read_test_set


def test_dlib(benchmark):
    data = read_test_set()
    assert len(benchmark(dlib_call(data))) == len(data)


def test_fastlm(benchmark):
    data, model = read_test_set(), fastlm.load()
    fastlm.set_threads(1)
    model.align_batch(data.images, data.boxes[:, None])
    assert len(benchmark(model.align_batch, data.images, data.boxes[:, None])) == len(data)
