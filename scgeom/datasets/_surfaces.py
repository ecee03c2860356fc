from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from ..geometry.metric import jacobian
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


def surface(
    n: int = 5000,
    *,
    shape: str = "sphere",
    warp: str = "stretch",
    noise: float = 0.05,
    n_features: int = 20,
    random_state: RandomState = 0,
) -> AnnData:
    """Noisy points on a surface about 2 wide, with a map of it whose distortion is known.

    Parameters
    ----------
    shape
        "plane", "sphere" (a part of the unit sphere), "saddle" or "roll".
    warp
        How the map bends the surface's own coordinates: "none", "stretch", "fisheye" or "waves".
    noise
        The deviation added to each feature.

    Returns
    -------
    `X` holds the points, `obsm["X_warped"]` the map, and `obs["true_logdet"]` its log-determinant.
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
