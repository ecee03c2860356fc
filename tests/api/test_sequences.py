"""Random sequences of scgeom and scanpy calls. The user's slots stay intact, and no result is of earlier data."""

import tempfile
import warnings

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import counts, counts_adata
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import scgeom

COUNTS = counts(120, 200)
QUICK = {"maxiter": 5, "geometry": False, "init_pos": "pca"}


class Analysis(RuleBasedStateMachine):
    """Beside the AnnData it keeps, for each cell's name, what the user wrote and what each map was made from."""

    def __init__(self):
        super().__init__()
        self.adata, rng = counts_adata(COUNTS.copy()), np.random.default_rng(0)
        for name in ("umap_recall", "umap_novelty", "type_confidence"):
            self.adata.obs[name] = rng.random(120).astype("f4")
        self.adata.obsm["X_umap"] = rng.random((120, 2))
        self.adata.uns["notes"] = "mine"
        self.obs, self.own_maps, self.made_from = self.adata.obs.copy(), [self.by_cell("X_umap")], {}
        self.recipe()

    def by_cell(self, slot):
        return dict(zip(self.adata.obs_names, self.adata.obsm[slot].copy()))

    def holds(self, slot, rows):
        return np.array_equal(self.adata.obsm[slot], [rows[name] for name in self.adata.obs_names])

    @rule()
    def recipe(self):
        layer = "counts" if "counts" in self.adata.layers else None
        scgeom.pp.recipe_pbmc(self.adata, layer=layer, n_top_genes=80, n_pcs=6, min_cells=3)
        self.repeatable = True

    @rule()
    def scanpy_pca(self):
        self.own_maps = self.own_maps[:1]  # scanpy overwrites corrected PCs
        sc.pp.pca(self.adata, 6)
        self.repeatable = True

    @rule(shift=st.sampled_from([0.05, 2.0]))
    def correct_pcs(self, shift):
        batch = np.array([int(name[4:]) % 2 for name in self.adata.obs_names], dtype="f4")
        self.adata.obsm["X_pca"] = self.adata.obsm["X_pca"] + shift * batch[:, None]
        self.own_maps, self.repeatable = [self.own_maps[0], self.by_cell("X_pca")], False

    @precondition(lambda self: self.repeatable)
    @rule()
    def standardize(self):
        scgeom.pp.standardize(self.adata)

    @rule(build=st.sampled_from([scgeom.pp.neighbors, sc.pp.neighbors]))
    def neighbors(self, build):
        build(self.adata)

    @rule()
    def umap(self):
        fresh = ad.AnnData(obsm={"X_pca": self.adata.obsm["X_pca"].copy()})
        for adata in (self.adata, fresh):
            scgeom.tl.umap_torch(adata, **QUICK | {"maxiter": 1})
        np.testing.assert_allclose(self.adata.obsm["X_umap"], fresh.obsm["X_umap"], atol=0.02)
        self.made_from["umap"] = self.by_cell("X_pca")

    @rule()
    def autoencoder(self):
        scgeom.tl.geom_ae(self.adata, n_epochs=2)
        self.made_from["geom_ae"] = self.by_cell("X_pca")

    @rule()
    def quality(self):
        fresh = ad.AnnData(obsm={slot: self.adata.obsm[slot] for slot in ("X_pca", "X_umap")})
        assert scgeom.tl.quality(self.adata, "umap").equals(scgeom.tl.quality(fresh, "umap"))

    @precondition(lambda self: self.adata.n_obs > 60)
    @rule(step=st.sampled_from([3, 50]))
    def subset(self, step):
        self.adata = self.adata[np.arange(self.adata.n_obs) % step > 0].copy()

    @rule(draw=st.integers(0, 9))
    def reorder(self, draw):
        rng = np.random.default_rng(draw)
        self.adata = self.adata[rng.permutation(self.adata.n_obs)][:, rng.permutation(200)].copy()

    @rule()
    def save(self):
        with tempfile.TemporaryDirectory() as folder:
            self.adata.write_h5ad(f"{folder}/a.h5ad")
            self.adata = ad.read_h5ad(f"{folder}/a.h5ad")

    @invariant()
    def the_reference_s_own_cells_land_on_their_places_or_are_refused(self):
        for key, made_from in self.made_from.items():
            query = counts_adata(COUNTS)[self.adata.obs_names[:5]].copy()
            query.obs = self.obs.loc[query.obs_names].copy()
            if self.repeatable and self.holds("X_pca", made_from):
                scgeom.tl.ingest(query, self.adata, basis=key, obs="type")
                z = self.adata.obsm[f"X_{key}"]
                np.testing.assert_allclose(query.obsm[f"X_{key}"], z[:5], atol=1e-3 * np.ptp(z))
            else:
                with pytest.raises(ValueError, match="has changed|do not reproduce"):
                    scgeom.tl.ingest(query, self.adata, basis=key, obs="type")
            assert query.obs[self.obs.columns].astype(str).equals(self.obs.loc[query.obs_names].astype(str))

    @invariant()
    def the_user_s_slots_are_intact(self):
        adata = self.adata
        assert adata.obs[self.obs.columns].astype(str).equals(self.obs.loc[adata.obs_names].astype(str))
        assert all(any(self.holds(slot, rows) for slot in adata.obsm) for rows in self.own_maps)
        assert adata.uns["notes"] == "mine"
        np.testing.assert_array_equal(adata.layers["counts"], counts_adata(COUNTS)[adata.obs_names, adata.var_names].X)


def test_any_sequence_of_calls():
    options = settings(
        max_examples=12,
        stateful_step_count=20,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)
        run_state_machine_as_test(seed(0)(Analysis), settings=options)
