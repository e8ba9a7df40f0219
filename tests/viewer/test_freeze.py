import numpy as np

from tests.support import mlp, train


def test_a_frozen_picture_outlasts_training_and_a_look_at_another_layer(watch):
    model = mlp()
    scope = watch(model, every=1, renderer="cpu")
    viewer = scope._viewer
    train(model)
    frozen = scope.screenshot()
    viewer.worker.call(lambda: viewer.freeze(True))
    train(model, 3)
    scope.select("last")
    scope.screenshot()
    scope.select("first")
    np.testing.assert_array_equal(scope.screenshot(), frozen)
    viewer.worker.call(lambda: viewer.freeze(False))
    assert not np.array_equal(scope.screenshot(), frozen)
