"""Files that a release wrote open in every later one, and give the same numbers.

`python tests/api/test_format.py PATH` writes such a file. Those in tests/data are never written again.
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import scgeom

FILES = sorted((Path(__file__).parents[1] / "data").glob("format_*.h5ad"))
FLAT = ["geom_ae", "umap", "tsne", "pca", "paper", "islands"]


def answers(adata):
    """What can be asked of the file without fitting anything."""
    found = {}
    for key in [*FLAT, "solid"]:
        z = adata.obsm[key if key in adata.obsm else f"X_{key}"][:5, : 2 + (key == "solid")]
        found[f"{key} decoded"] = scgeom.get.model(adata, key).inverse_transform(z)
        found[f"{key} genes"] = scgeom.get.decoded(adata, z, key, genes=adata.var_names[:8]).to_numpy()
    for key in ("geom_ae", "umap", "pacmap"):
        query = ad.AnnData(adata.layers["counts"][:5] + adata.layers["counts"][3:8], var=adata.var[[]])
        scgeom.tl.ingest(query, adata, basis=key, obs="type")
        found[f"{key} placed"] = query.obsm[f"X_{key}"]
    found["paper encoded"] = scgeom.get.model(adata, "paper").transform(adata.obsm["X_pca"][:5])
    found["areas"] = scgeom.tl.areas(adata, "type", "umap")["decoded"].to_numpy()
    found["curvature"] = scgeom.tl.curvature(adata, pointwise=True, copy=True).obs["geom_ae_curvature"].to_numpy()
    return found


def write(path):
    rng, group = np.random.default_rng(0), np.arange(90) % 3
    rates = np.exp(rng.normal(-1, 1.5, 150) + rng.normal(0, 1.2, (3, 150)) * (rng.random(150) < 0.3))
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(rates[group]), dtype=np.float32))
    adata.obs["type"] = np.array(["a", "b", "c"])[group]
    scgeom.pp.recipe_pbmc(adata, n_top_genes=60, n_pcs=5)
    scgeom.pp.standardize(adata, key_added="scaled")
    scgeom.pp.neighbors(adata)
    scgeom.tl.geom_ae(adata)
    scgeom.tl.umap_torch(adata)
    scgeom.tl.tsne_torch(adata)
    scgeom.tl.geometry(adata, "pca")
    scgeom.tl.embed(adata, scgeom.PaCMAP(), geometry=False)
    scgeom.tl.geom_ae(adata, n_components=3, key_added="solid")
    scgeom.tl.geom_ae(adata, preset="paper", output_metric=np.diag([1, 2, 3, 2, 1]), key_added="paper")
    adata.obsm["apart"] = adata.obsm["X_pca"] + 1000 * (group == 0)[:, None]
    scgeom.tl.geom_ae(adata, use_rep="apart", key_added="islands")
    scgeom.tl.quality(adata)
    scgeom.tl.geodesic(adata, 0)
    scgeom.tl.artefacts(adata)
    adata.uns["answers"] = answers(adata)
    adata.write_h5ad(path, compression="gzip")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
@pytest.mark.parametrize("saved_again", [False, True])
def test_gives_the_same_numbers(path, saved_again, tmp_path):
    adata = ad.read_h5ad(path)
    if saved_again:  # test_stored.py does the same through zarr, which takes long for so many small arrays
        adata.write_h5ad(tmp_path / "a.h5ad")
        adata = ad.read_h5ad(tmp_path / "a.h5ad")
    found = answers(adata)
    assert set(found) == set(adata.uns["answers"])
    for name, expected in adata.uns["answers"].items():
        expected = expected[:, 1] if name == "areas" and expected.ndim == 2 else expected  # `shown` is no stored number
        np.testing.assert_allclose(found[name], expected, atol=1e-3 * np.abs(expected).max(), err_msg=name)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_is_drawn(path):
    adata = ad.read_h5ad(path)
    assert len(scgeom.pl.compare(adata, FLAT, color="type", show=False)) == 3 * len(FLAT)
    for plot in (scgeom.pl.loss, scgeom.pl.geodesic, scgeom.pl.artefacts):
        assert all(ax.has_data() for ax in np.ravel(plot(adata, show=False)))


def test_today_s_format_has_a_file():
    from scgeom._adata.maps import FORMAT_VERSION

    assert f"format_{FORMAT_VERSION}" in [path.stem for path in FILES]


if __name__ == "__main__":
    write(sys.argv[1])
