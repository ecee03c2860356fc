"""Classes keep their arguments in the ordinary way, so that users can derive their own."""

from inspect import signature

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import cdist
from sklearn.base import clone

import scgeom as sg

X = blobs(100)[0]
ESTIMATORS = [sg.PCA, sg.IncrementalPCA, sg.KernelPCA, sg.PHATE, sg.GeometricAutoencoder, sg.AffinityMatcher]
AFFINITIES = [getattr(sg, name) for name in sg.__all__ if "Affinity" in name and name != "AffinityMatcher"]


def test_an_affinity_with_a_parameter_of_its_own():
    class Laplace(sg.LogAffinity):
        def __init__(self, scale=1.0):
            super().__init__(metric="euclidean")
            self.scale = scale

        def of_cost(self, cost):
            return -cost / self.scale

    x = X.astype(float)
    np.testing.assert_allclose(clone(Laplace(2.0))(x), np.exp(-cdist(x, x) / 2), atol=1e-5)


@pytest.mark.parametrize("kind", ESTIMATORS + AFFINITIES)
def test_a_subclass_keeps_what_it_passes_up(kind):
    passed = {name: object() for name in [*signature(kind).parameters, "device", "keops"]}

    class Own(kind):
        def __init__(self, extra=1):
            super().__init__(**passed)
            self.extra = extra

    own = clone(Own(2))
    assert own.get_params() == {"extra": 2}
    assert {name: getattr(own, name) for name in passed} == passed


@pytest.mark.parametrize("keyword", ["device", "keops"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_device_and_keops_are_checked(kind, keyword):
    model = kind(**{keyword: "quick"})
    with pytest.raises(ValueError, match=f"{keyword}.'quick'"):
        getattr(model, "partial_fit", model.fit)(X)
