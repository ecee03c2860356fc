from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from ..geometry.metric import jacobian
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import RandomState, check_choice, check_count, check_number, make_rng

Function = Callable[[Tensor, Tensor], list[Tensor]]

SHAPES: dict[str, Function] = {
    "plane": lambda u, v: [u, v, 0 * u],
    "sphere": lambda u, v: [u.cos() * v.cos(), u.sin() * v.cos(), v.sin()],
    "saddle": lambda u, v: [u, v, (u * u - v * v) / 2],
    "roll": lambda u, v: [(2 * u).sin() / 2, v, (2 * u).cos() / 2],
}
WARPS: dict[str, Function] = {
    "none": lambda u, v: [u, v],
    "stretch": lambda u, v: [u.exp(), v * (1 + 0.3 * u)],
    "fisheye": lambda u, v: [axis / (0.4 + u * u + v * v) ** 0.3 for axis in (u, v)],
    "waves": lambda u, v: [u + 0.15 * (3 * u).sin(), v + 0.15 * (3 * v + u).sin()],
}


@explained()
def surface(
    n: int = 5000,
    *,
    shape: str = "sphere",
    warp: str = "stretch",
    noise: float = 0.05,
    n_features: int = 20,
    random_state: RandomState = 0,
) -> AnnData:
    """Noisy points on a surface about 2 units wide, with a map of it whose distortion is known.

    Parameters
    ----------
    n
        The number of points.
    shape
        The surface: "plane", "sphere" (a part of the unit sphere), "saddle" or "roll".
    warp
        How the map distorts the surface's own coordinates: "none", "stretch", "fisheye" or "waves".
    noise
        The standard deviation of the Gaussian noise that is added to each feature.
    n_features
        The number of features, at least 3. The surface is rotated into that many dimensions at random.

    Returns
    -------
    An AnnData. `X` holds the points, `obsm["X_warped"]` the map, and `obs["true_logdet"]` the log-determinant of the
    map's true pullback metric.

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.surface(1000, shape="saddle", warp="fisheye")
    >>> scgeom.tl.geometry(adata, "warped")
    >>> agreement = adata.obs["warped_logdet"].corr(adata.obs["true_logdet"])
    """
    check_choice("shape", shape, SHAPES)
    check_choice("warp", warp, WARPS)
    rng = make_rng(random_state)
    chart = torch.from_numpy(rng.uniform(-1, 1, (check_count("n", n), 2)))

    def with_logdet(function: Function) -> tuple[np.ndarray, np.ndarray]:
        def of_points(points: Tensor) -> Tensor:
            return torch.stack(function(*points.T), dim=1)

        jac = jacobian(of_points, chart)
        return of_points(chart).numpy(), (jac.mT @ jac).logdet().numpy()

    (points, stretched), (z, warped) = with_logdet(SHAPES[shape]), with_logdet(WARPS[warp])
    turn = np.linalg.qr(rng.standard_normal((check_count("n_features", n_features, 3), 3)))[0]
    x = points @ turn.T + check_number("noise", noise) * rng.standard_normal((n, n_features))
    obs = pd.DataFrame({"true_logdet": stretched - warped}, index=np.arange(n).astype(str))
    return AnnData(x.astype(np.float32), obs=obs, obsm={"X_warped": z.astype(np.float32)})
