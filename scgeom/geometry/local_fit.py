"""Fitting local experts to a map: placing them, and solving for them in closed form."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.graph import chosen_edges, membership
from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.runtime.device import CPU
from ..ops.runtime.threads import in_parallel, spans
from ..ops.search.kmeans import k_means
from .local import LocalExperts

MOST_EXPERTS = 400  # plus one for each island; the solver's time grows with the cube of their number
BLENDED = 16  # experts at any point; further ones would weigh under a thousandth
JUMP = 4  # an edge this many times longer than its ends' usual ones, on the map or in the data, crosses a gap
SMALLEST_ISLAND = 8  # the cells of a smaller component are outliers
OVERLAP = 0.6  # an expert's width, over its distance to the next ones
SMOOTHNESS = 10.0 ** np.arange(-2, 6)  # the candidate weights of the penalty on disagreement
REFITS = 2  # how often the residuals are fitted again (iterated Tikhonov regularisation)
HELD_OUT = 0.25  # the share of the cells on which the smoothness is chosen
TOLERANCE = 0.002  # a smoother fit is preferred if its held-out error is at most this share higher
ISLAND_NEIGHBOURS = 10  # each cell's neighbours on the map, along whose edges islands are found
LEAST_ON_ISLANDS = 0.5  # unless more than this share of the cells lie on islands, the map is taken as one island
EXPERTS_PER_ROOT = 1.5  # n cells get this many times √n experts
FEWEST_CELLS_PER_EXPERT = 15  # but at most one for this many cells
SPACING_NEIGHBOURS = 4  # an expert's distance to the next ones is the mean over this many
EXTENT = 2  # an expert's cells are taken to reach this many of its radii
SITE_ROUNDS = 8  # the most times that sites are added for cells that were assigned to another island
RIDGE = 1e-9  # the relative amount that is added to the diagonal of the normal equations


def find_islands(u: Tensor, x: Tensor) -> np.ndarray:
    """Each cell's island of the map; -1 for outliers. Neighbours on the map are joined unless a gap lies between."""
    n, k = len(u), min(ISLAND_NEIGHBOURS, len(u) - 1)
    on_map, near = KDTree(u.numpy()).query(u.numpy(), range(2, k + 2))
    ends = torch.from_numpy(near)
    in_data = torch.cat(in_parallel(lambda rows: (x[ends[rows]] - x[rows, None]).norm(dim=2), spans(n, 512))).numpy()
    joined = np.ones(near.shape, dtype=bool)
    for lengths in (on_map, in_data):
        usual = np.median(lengths, axis=1)
        joined &= lengths <= JUMP * np.minimum(usual[:, None], usual[near])
    graph = chosen_edges(np.ones(near.shape), near, joined)
    island = connected_components(graph, directed=False)[1]
    on_island = np.bincount(island)[island] >= SMALLEST_ISLAND
    return np.where(on_island, island, -1) if on_island.mean() > LEAST_ON_ISLANDS else np.zeros(n, dtype=int)


def expert_count(n_cells: int) -> int:
    return int(np.clip(min(EXPERTS_PER_ROOT * np.sqrt(n_cells), n_cells / FEWEST_CELLS_PER_EXPERT), 1, MOST_EXPERTS))


def place_experts(u: Tensor, island: np.ndarray, transform: Tensor, rng: np.random.Generator) -> LocalExperts:
    """Experts without coefficients, on the points `u`, none of which is an outlier."""
    count = expert_count(len(u))
    piece = k_means(u, count, rng, CPU)[1][:, 0].numpy()
    member = membership(island.astype(np.int64) * count + piece)
    sizes, points = np.asarray(member.sum(0)).ravel(), u.numpy()
    centres, islands = member.T @ points / sizes[:, None], np.zeros(len(sizes), dtype=int)
    islands[member.indices] = island
    radii = np.sqrt(member.T @ np.square(points - centres[member.indices]).sum(1) / sizes) + 1e-6
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    distances[islands[:, None] != islands] = np.inf
    nearest = np.sort(distances, axis=1)[:, 1 : 1 + SPACING_NEIGHBOURS]
    spacing = np.where(np.isfinite(nearest), nearest, 0).sum(1) / np.isfinite(nearest).sum(1).clip(1)
    widths = np.maximum(OVERLAP * spacing, radii)
    # Each expert's neighbours are those that come closest to its cells, measured in their own widths.
    order = ((distances - EXTENT * radii[:, None]) / widths - 1e9 * np.eye(len(sizes))).argsort(1)[:, :BLENDED]
    neighbours = np.where(np.isfinite(np.take_along_axis(distances, order, 1)), order, -1)
    sites, homes = _sites(points, member.indices, centres, islands)
    floats = {"centres": centres, "widths": widths, "sites": sites, "smoothness": np.ones(1)}
    return LocalExperts(
        transform=transform,
        neighbours=torch.from_numpy(neighbours),
        homes=torch.from_numpy(homes),
        coefficients=u.new_zeros(len(sizes), 1 + u.shape[1], 0),
        **{name: to_tensor(values) for name, values in floats.items()},
    )


def _sites(
    points: np.ndarray, own: np.ndarray, centres: np.ndarray, islands: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and as many cells as it takes for each cell's nearest site to be on its own island."""
    sites, homes = centres, np.arange(len(centres))
    for _ in range(SITE_ROUNDS):
        found = KDTree(sites).query(points)[1]
        wrong = np.flatnonzero(islands[homes[found]] != islands[own])
        if not len(wrong):
            break
        added = wrong[np.unique(found[wrong] * len(centres) + own[wrong], return_index=True)[1]]
        sites, homes = np.r_[sites, points[added]], np.r_[homes, own[added]]
    return sites, homes


class Equations(NamedTuple):
    """The normal equations of Σ |x - y|² + smoothness Σ_k w_k |expert k's own value - y|², summed over cells.

    The second sum is zero wherever the experts agree, so a plane is not penalised, however large the smoothness.
    """

    gram: Tensor
    disagreement: Tensor
    cross: Tensor
    squares: float

    @classmethod
    def of(cls, experts: LocalExperts, u: Tensor, x: Tensor) -> "Equations":
        (count, terms), assigned = experts.coefficients.shape[:2], experts.assign(u)
        sums, own = np.zeros((count * terms, count * terms + x.shape[1])), np.zeros((count, terms, terms))
        assigned, order = assigned.sort(stable=True)
        _, weights, linear = experts.basis(u[order].double(), assigned)
        groups = (
            part.split(assigned.bincount(minlength=count).tolist()) for part in (weights, linear, x[order].double())
        )
        features = np.arange(count * terms, sums.shape[1])
        for blended, weight, plain, values in zip(experts.neighbours.numpy(), *groups):
            blended = blended[blended >= 0]
            plain = plain[:, : len(blended)]
            shares = weight[:, : len(blended), None] * plain
            rows, flat = (blended[:, None] * terms + np.arange(terms)).ravel(), shares.flatten(1)
            sums[np.ix_(rows, np.concatenate([rows, features]))] += (flat.T @ torch.cat([flat, values], 1)).numpy()
            own[blended] += (shares.permute(1, 2, 0) @ plain.transpose(0, 1)).numpy()
        gram, cross = (part.contiguous() for part in torch.from_numpy(sums).tensor_split([count * terms], dim=1))
        disagreement = torch.block_diag(*torch.from_numpy(own)).sub_(gram)
        return cls(gram, disagreement, cross, float(x.double().square().sum()))

    def plus(self, other: "Equations") -> "Equations":
        return Equations(*(a + b for a, b in zip(self, other)))  # type: ignore[operator, arg-type]

    def matrix(self, smoothness: float) -> Tensor:
        """A small ridge keeps the system solvable despite experts without cells and rounding in the weights."""
        matrix = self.gram.add(self.disagreement, alpha=smoothness)
        matrix.diagonal().add_(RIDGE * (1 + smoothness + matrix.diagonal()))
        return matrix

    def solve(self, smoothness: float) -> Tensor:
        """The residuals are fitted again and added, which undoes the shrinkage of large-scale structure."""
        factor = torch.linalg.cholesky(self.matrix(smoothness))

        def solved(right: Tensor) -> Tensor:
            halfway = torch.linalg.solve_triangular(factor, right, upper=False)
            return torch.linalg.solve_triangular(factor.T, halfway, upper=True)

        solution = solved(self.cross)
        for _ in range(REFITS):
            solution += solved(self.cross - self.gram @ solution)
        return solution

    def error(self, coefficients: Tensor) -> float:
        return self.squares + float((coefficients * (self.gram @ coefficients - 2 * self.cross)).sum())


def solve_experts(experts: LocalExperts, u: Tensor, x: Tensor, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Set the coefficients. Returns the held-out error of each smoothness that was tried.

    The smoothest fit is taken whose error on held-out cells is close to the least.
    """
    held = torch.from_numpy(rng.random(len(u)) < HELD_OUT)
    fitted, held_out = in_parallel(lambda rows: Equations.of(experts, u[rows], x[rows]), (~held, held))
    errors = np.array(in_parallel(lambda value: held_out.error(fitted.solve(value)), SMOOTHNESS)).clip(min=1e-30)
    best, allowed = errors.argmin(), errors.min() * (1 + TOLERANCE)
    exponent = np.interp(allowed, np.maximum.accumulate(errors[best:]), np.log10(SMOOTHNESS[best:]))
    solution = fitted.plus(held_out).solve(10**exponent)
    experts.coefficients = to_tensor(solution).reshape(*experts.coefficients.shape[:2], -1)
    experts.smoothness = to_tensor(np.array([10**exponent]))
    return {"smoothness": SMOOTHNESS, "reconstruction": to_numpy(errors / max(1, x[held].numel()))}
