"""An embedding from any input affinity, output affinity and loss, optimised by autograd."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..affinity import Affinity, EntropicAffinity, NormalizedStudentAffinity
from ..base.module import DRModule
from ..ops.arrays.graph import check_distinct
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.report import progress_bar
from ..ops.sums.edges import EdgeMatrix
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import LazyMatrix
from ..ops.sums.pairs import Pairs
from ..ops.validation.checks import RandomState, check_choice, check_count, check_number
from .start import given_start, named_start

KEPT_DENSE = 6000  # up to this many points, the input affinity is computed once and kept
HALVINGS = 5  # of the learning rate, over the second half of the steps


def _l2(wanted: Any, output: LazyMatrix, pairs: Pairs) -> Any:
    return (wanted - output.entries(pairs)).square()


def _cross_entropy(wanted: Any, output: LazyMatrix, pairs: Pairs) -> Any:
    return -wanted * (output.raw(pairs) if output.log else (output.entries(pairs) + 1e-30).log())


LOSSES = {"l2": _l2, "cross_entropy": _cross_entropy}


def _loss_term(loss: str | Callable[[Any, Any], Any]) -> Callable[[Any, LazyMatrix, Pairs], Any]:
    if callable(loss):
        return lambda wanted, output, pairs: loss(wanted, output.entries(pairs))
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]


class AffinityMatcher(DRModule):
    """Find the map Z that minimises `loss(affinity_in(X), affinity_out(Z))`, by autograd.

    It takes linear memory and quadratic time. :class:`NeighborEmbedding` is less general, and much quicker.

    Parameters
    ----------
    affinity_in
        The affinity in the data. The default is :class:`EntropicAffinity`, as in t-SNE.
    affinity_out
        The affinity on the map. The default is :class:`NormalizedStudentAffinity`, as in t-SNE.
    loss
        "cross_entropy" (-Σ A_X log A_Z), "l2" (Σ (A_X - A_Z)²), or a function of the entries of both affinities, which
        is summed over all pairs.
    n_neighbors
        Restrict the input affinity to a graph of this many nearest neighbours, and sum the cross-entropy over its edges
        alone. By default all pairs count.
    optimizer
        An optimiser class of `torch.optim`, or its name.
    optimizer_kwargs
        Further keywords for the optimiser.
    learning_rate
        The step size for the first half of the steps. It then falls exponentially, to 1/32 of that.
    max_iter
        The number of steps.
    init
        The initial map: "pca", "random", or an array of coordinates, which is used as it is.
    init_scale
        The standard deviation of a "pca" or "random" initial map.

    Attributes
    ----------
    history_
        A dictionary whose entry "total" is the loss at each step.
    n_iter_

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = scgeom.AffinityMatcher(scgeom.EntropicAffinity(10), scgeom.NormalizedStudentAffinity(), max_iter=50)
    >>> model.fit_transform(x).shape
    (100, 2)
    """

    def __init__(
        self,
        affinity_in: Affinity | None = None,
        affinity_out: Affinity | None = None,
        loss: str | Callable[[Any, Any], Any] = "cross_entropy",
        *,
        n_components: int = 2,
        n_neighbors: int | None = None,
        optimizer: str | type[torch.optim.Optimizer] = "Adam",
        optimizer_kwargs: Mapping[str, Any] | None = None,
        learning_rate: float = 1.0,
        max_iter: int = 500,
        init: Any = "pca",
        init_scale: float = 1.0,
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        self.affinity_in = affinity_in
        self.affinity_out = affinity_out
        self.loss = loss
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.optimizer = optimizer
        self.optimizer_kwargs = optimizer_kwargs
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.init = init
        self.init_scale = init_scale
        self.random_state = random_state
        self.device = device
        self.keops = keops
        self.progress = progress

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        self.n_iter_, cells = check_count("max_iter", self.max_iter), to_tensor(x, device)
        check_distinct(cells)
        start = given_start(self.init, len(cells), check_count("n_components", self.n_components), ["pca", "random"])
        if start is None:
            start = check_number("init_scale", self.init_scale) * named_start(self.init, cells, self.n_components, rng)
        z = to_tensor(start, device).clone().requires_grad_()
        optimizer, objective = self._optimizer(z), self._objective(cells)

        def closure() -> Any:
            optimizer.zero_grad()
            with torch.enable_grad():
                value = objective(z)
                value.backward()
            return value.detach()

        history = z.new_empty(self.n_iter_)
        for step in progress_bar(range(self.n_iter_), "Matching affinities", show=self.progress):
            halvings = max(0, 2 * HALVINGS * step / self.n_iter_ - HALVINGS)
            optimizer.param_groups[0]["lr"] = self.learning_rate * 2**-halvings
            history[step] = optimizer.step(closure)
        self.history_ = {"total": to_numpy(history)}
        return to_numpy(z)

    def _optimizer(self, z: Tensor) -> Any:
        kind: Any = self.optimizer
        if isinstance(kind, str):
            known = {name: value for name, value in vars(torch.optim).items() if isinstance(value, type)}
            check_choice("optimizer", kind, known)
            kind = known[kind]
        rate = check_number("learning_rate", self.learning_rate, positive=True)
        return kind([z], lr=rate, **(self.optimizer_kwargs or {}))

    def _objective(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        term = _loss_term(self.loss)
        if self.n_neighbors is not None and self.loss != "cross_entropy":
            raise ValueError('n_neighbors needs loss="cross_entropy": other losses do not vanish off the graph.')
        of_map = Affinity.checked(self.affinity_out or NormalizedStudentAffinity(), "affinity_out", self.keops)
        of_data = Affinity.checked(self.affinity_in or EntropicAffinity(), "affinity_in", self.keops)
        wanted = of_data.lazy(x, n_neighbors=self.n_neighbors)
        if isinstance(wanted, EdgeMatrix):
            edges, weights = wanted.edges, wanted.entries(wanted.edges)
            return lambda z: term(weights, output := of_map.lazy(z), edges.on(output.points)).sum()
        kept = wanted.dense() if len(x) <= KEPT_DENSE and not wanted.keops else None

        def objective(z: Tensor) -> Tensor:
            output = of_map.lazy(z)

            def formula(pairs: Pairs) -> Any:
                entries = wanted.entries(pairs.on(wanted.points)) if kept is None else kept[pairs.rows, pairs.columns]
                return term(entries, output, pairs)

            # The log of an output's empty diagonal is no part of the loss.
            zero_diag = output.zero_diag and self.loss == "cross_entropy"
            return LazyMatrix(formula, output.points, wanted.keops, zero_diag).sum()

        return objective
