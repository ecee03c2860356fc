"""Simulated data with more types, or more cells, than the real data have.

The published figures depend on the order of the random draws.
"""

import numpy as np
from sklearn.neighbors import NearestNeighbors

LINEAGES = 8
LARGEST_RADIUS = 4
DISC_NOISE = 0.05
DISC_SPACING = 10  # on the exact map: more than the largest diameter, so that no discs overlap
RAREST_SHARE = 0.002


def discs(n, count, apart=15, features=30, seed=0):
    """Flat discs, each in a random plane, whose centres are about `apart` from each other.

    Returns the cells, their discs, a map without distortion, and each disc's share of the whole area.
    """
    rng = np.random.default_rng(seed)
    radius = LARGEST_RADIUS ** rng.random(count)
    planes = np.linalg.qr(rng.standard_normal((count, features, 2)))[0]
    centres = apart / np.sqrt(2 * features) * rng.standard_normal((count, features))
    disc = np.arange(n) % count
    angle, distance = 2 * np.pi * rng.random(n), radius[disc] * np.sqrt(rng.random(n))
    in_plane = np.column_stack([distance * np.cos(angle), distance * np.sin(angle)])
    x = centres[disc] + (planes[disc] * in_plane[:, None]).sum(axis=2) + rng.normal(0, DISC_NOISE, (n, features))
    columns = int(np.ceil(np.sqrt(count)))
    exact_map = in_plane + DISC_SPACING * np.column_stack([disc // columns, disc % columns])
    return x.astype(np.float32), disc, exact_map.astype(np.float32), np.square(radius) / np.square(radius).sum()


def types(n, count, features=30, seed=0):
    """Cells and their types. Types belong to lineages, differ in abundance and noise, and vary along two axes each."""
    rng = np.random.default_rng(seed)
    lineage_centres = rng.normal(0, 3, (LINEAGES, features))
    centres = lineage_centres[rng.integers(LINEAGES, size=count)] + rng.normal(0, 1.2, (count, features))
    abundance = rng.lognormal(sigma=1.3, size=count)
    abundance = (abundance / abundance.sum()).clip(min=RAREST_SHARE)
    noise = 0.7 * rng.lognormal(sigma=0.35, size=count)
    directions = rng.standard_normal((count, 2, features)) / np.sqrt(features)
    axes = directions * rng.uniform(1, 4, (count, 2, 1))
    kind = rng.choice(count, size=n, p=abundance / abundance.sum())
    x = centres[kind] + (rng.standard_normal((n, 2, 1)) * axes[kind]).sum(axis=1)
    x += noise[kind, None] * rng.standard_normal((n, features))
    return x.astype(np.float32), kind


def accuracy_by_type(z, labels, k=10):
    """The share of each type's cells for which it wins the vote of their neighbours. The nearest breaks a tie."""
    neighbours = labels[NearestNeighbors(n_neighbors=k).fit(z).kneighbors()[1]]
    support = sum(neighbours == neighbours[:, [column]] for column in range(k))
    right = np.take_along_axis(neighbours, support.argmax(axis=1, keepdims=True), axis=1)[:, 0] == labels
    return np.array([right[labels == kind].mean() for kind in np.unique(labels)])


def upsampled(x, n, k=15, seed=0):
    """`n` new cells, each on the line from a cell of `x` to a neighbour, with noise of half the local spacing."""
    distances, neighbours = NearestNeighbors(n_neighbors=k).fit(x).kneighbors()
    rng, features = np.random.default_rng(seed), x.shape[1]
    start, fraction = rng.integers(len(x), size=n), rng.random((n, 1), dtype=np.float32)
    end = neighbours[start, rng.integers(k, size=n)]
    noise = (distances[:, :1] / 2 / np.sqrt(features)).astype(np.float32)
    cells = x[start] + fraction * (x[end] - x[start])
    return cells + noise[start] * rng.standard_normal((n, features), dtype=np.float32)
