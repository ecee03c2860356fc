import inspect
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pytest

import scgeom
from benchmarks.earth import share_over_land_share, thinned


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_import_is_light_and_silent():
    result = run("import sys, scgeom; assert not {'torch', 'scanpy', 'numpy'} & set(sys.modules)")
    assert result.stdout + result.stderr == ""


@pytest.mark.parametrize("module", [scgeom.pp, scgeom.tl, scgeom.pl, scgeom.get])
def test_signatures_follow_scanpy(module):
    defaults = {"copy": False, "random_state": 0, "device": "auto", "keops": "auto", "key_added": None, "use_rep": None}
    for name in module.__all__:
        function = getattr(module, name)
        parameters = inspect.signature(function).parameters
        assert function.__doc__ and next(iter(parameters)) == "adata"
        for keyword in set(defaults) & set(parameters):
            assert parameters[keyword].kind is inspect.Parameter.KEYWORD_ONLY
            assert parameters[keyword].default == defaults[keyword]


@pytest.mark.processes
def test_demo(tmp_path):
    demo = Path(__file__).parents[2] / "tutorials" / "demo.py"
    result = subprocess.run([sys.executable, demo], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Warning" not in result.stderr
    assert len(list((tmp_path / "demo_output").glob("*.png"))) >= 4
    assert ad.read_h5ad(tmp_path / "demo_output" / "demo.h5ad").obs["geom_ae_logdet"].var() < 0.1


def test_earth_is_uniform_by_area():
    earth = scgeom.datasets.earth(50_000, 1)
    np.testing.assert_allclose(np.linalg.norm(earth.X, axis=1), 1, rtol=1e-6)
    shares = earth.obs["continent"].value_counts(normalize=True)
    # Africa has 30.4 of the six continents' 135 million square kilometres.
    assert len(shares) == 6 and shares["Africa"] == pytest.approx(30.4 / 135, abs=0.01)
    assert shares.to_dict() == pytest.approx(earth.uns["land_share"], abs=0.01)


@pytest.mark.parametrize("thin", ["none", "North America"])
def test_continents_keep_their_share(thin):
    earth = thinned(scgeom.datasets.earth(5000), thin)
    scgeom.tl.geom_ae(earth)
    np.testing.assert_allclose(share_over_land_share(earth, earth.obsm["X_geom_ae"]), 1, atol=0.1)
