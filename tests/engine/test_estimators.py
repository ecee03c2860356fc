"""Every estimator as scikit-learn expects it, and the spectral ones against scikit-learn's own."""

import pickle

import numpy as np
import pytest
import torch
from helpers import blobs, recall
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import decomposition
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import scgeom as sg
from scgeom.ops.arrays.linalg import principal_axes

X = blobs()[0]
ITERATIVE = [sg.SNE, sg.TSNE, sg.TSNEkhorn, sg.InfoTSNE, sg.UMAP, sg.LargeVis, sg.PaCMAP, sg.PHATE, sg.AffinityMatcher]
QUICK = [kind(max_iter=3) for kind in ITERATIVE]
QUICK += [sg.PCA(), sg.IncrementalPCA(), sg.KernelPCA(), sg.GeometricAutoencoder(n_epochs=2)]


def name(estimator):
    return type(estimator).__name__


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.SkipTestWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
@pytest.mark.parametrize("estimator", QUICK, ids=name)
def test_scikit_learn_s_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("estimator", QUICK, ids=name)
def test_pipeline_pickle_and_tensors(estimator):
    z = make_pipeline(StandardScaler(with_mean=False, with_std=False), clone(estimator)).fit_transform(X)
    # Any tensor made without a device would be a meta tensor here, and fail. torch 2.5's Adam makes one itself.
    cells, model = torch.from_numpy(X), clone(estimator).set_params(device="cpu")
    with torch.device("cpu" if isinstance(estimator, sg.AffinityMatcher) else "meta"):
        tensor = model.fit_transform(cells)
    assert isinstance(z, np.ndarray) and isinstance(tensor, torch.Tensor)
    np.testing.assert_array_equal(tensor, z)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).embedding_, z)


@pytest.mark.parametrize("kind", ITERATIVE)
def test_defaults_beat_pca(kind):
    assert recall(X, kind().fit_transform(X)) > recall(X, sg.PCA().fit_transform(X)) + 0.05


@pytest.mark.parametrize("kind", ITERATIVE[:7])
def test_more_repulsion_spreads_the_cells(kind):
    def gap(strength):
        return np.quantile(pdist(kind(coeff_repulsion=strength, max_iter=200).fit_transform(X)), 0.02)

    assert gap(2) > 1.15 * gap(0.5)


def test_phate_s_landmarks_keep_a_trajectory_in_order():
    along = np.linspace(0, 1, 1500)
    x = np.sin(np.outer(along, np.arange(1, 9))) + 0.02 * np.random.default_rng(0).normal(size=(1500, 8))
    assert recall(along[:, None], sg.PHATE(n_landmarks=200).fit_transform(x), 100) > 0.85


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_pca_is_scikit_learn_s(form):
    theirs, batched = decomposition.PCA(4).fit(X.astype(float)), sg.IncrementalPCA(4)
    for batch in np.array_split(X, [1, 7, 200]):
        batched.partial_fit(form(batch))
    for ours in (sg.PCA(4).fit(form(X)), batched):
        for attribute in ("components_", "mean_", "explained_variance_ratio_", "singular_values_"):
            np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-4, atol=1e-5)
        z = ours.transform(form(X))
        np.testing.assert_allclose(z, theirs.transform(X), atol=1e-4)
        np.testing.assert_allclose(ours.inverse_transform(z), theirs.inverse_transform(z), atol=1e-4)


def test_kernel_pca_is_scikit_learn_s():
    x = blobs(900)[0]
    ours = sg.KernelPCA(sg.GaussianAffinity(50), 4).fit(x[:800])
    theirs = decomposition.KernelPCA(4, kernel="rbf", gamma=1 / 50, eigen_solver="dense").fit(x[:800].astype(float))
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-4)
    np.testing.assert_allclose(ours.embedding_, theirs.transform(x[:800]), atol=1e-4)
    np.testing.assert_allclose(ours.transform(x[800:]), theirs.transform(x[800:]), atol=1e-4)
    with pytest.raises(ValueError, match="new ones"):
        sg.KernelPCA(sg.EntropicAffinity()).fit(X).transform(X)


def test_matching_scalar_products_is_pca():
    product = sg.ScalarProductAffinity(centering=True)
    options = {"optimizer": torch.optim.LBFGS, "optimizer_kwargs": {"line_search_fn": "strong_wolfe"}, "init": "random"}
    z = sg.AffinityMatcher(product, product, "l2", max_iter=10, **options).fit_transform(X)
    np.testing.assert_allclose(pdist(z), pdist(sg.PCA().fit_transform(X)), atol=0.02)


def test_the_matcher_s_loss_is_the_same_dense_tiled_and_sparse(monkeypatch):
    x = blobs(1600)[0]
    p, log_q = sg.EntropicAffinity()(x), sg.NormalizedStudentAffinity().log(x[:, :2])
    np.fill_diagonal(log_q, 0)
    results = []
    for kept, k in [(6000, None), (0, None), (0, 1599)]:
        monkeypatch.setattr("scgeom.neighbor.matcher.KEPT_DENSE", kept)
        model = sg.AffinityMatcher(init=x[:, :2], max_iter=1, optimizer="SGD", n_neighbors=k).fit(x)
        assert model.history_["total"][0] == pytest.approx(-(p * log_q).sum(), rel=1e-4)
        results.append(model.embedding_)
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-3)


@pytest.mark.parametrize("kind", [*ITERATIVE[:8], sg.KernelPCA])
def test_an_outlier_spoils_nothing_and_few_cells_stay_apart(kind):
    usual, z = kind().fit_transform(X), kind().fit_transform(np.r_[X, X[:1] + 1e6])
    assert recall(X, z[:300]) > recall(X, usual) - 0.08 and np.ptp(z[:300]) > 0.2 * np.ptp(z)
    assert pdist(kind().fit_transform(X[:4])).min() > 0


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
def test_minor_components_survive_a_dominant_factor(name):
    rng = np.random.default_rng(0)
    x = (3000 * rng.standard_normal((20_000, 1)) + rng.standard_normal((20_000, 5)) * [1, 2, 3, 4, 5]).astype("f4")
    expected = np.linalg.eigvalsh(np.cov(x.T.astype(float)))[::-1][:4]
    np.testing.assert_allclose(getattr(sg, name)(4).fit(x).explained_variance_, expected, rtol=1e-4)


@pytest.mark.parametrize("width", [20, 300])
def test_principal_axes_are_those_of_pca(width):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((400, width)) / np.arange(1, width + 1)).astype("f4")
    exact = decomposition.PCA(3, svd_solver="full").fit(x)
    variances, axes = principal_axes(torch.from_numpy(x - x.mean(0)), 3, rng)
    np.testing.assert_allclose(variances, exact.explained_variance_ * 399 / 400, rtol=1e-4)
    np.testing.assert_allclose(axes.T, exact.components_, atol=1e-4)
