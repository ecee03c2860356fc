"""Features that should not be in a PCA, or not with that weight."""

import numpy as np

from ..ops.runtime.report import listing
from .expression import Expression, Points
from .finding import Finding, Measure

SCALED_GENES = (
    "each gene was scaled to unit variance before the PCA. That magnifies rarely seen genes, so rare types look far "
    "larger than they are, and common ones smaller"
)


def non_gene_features(expression: Expression, points: Points | None) -> Finding | None:
    """Antibodies or hashtags among the features of the PCA, or of one that is yet to be made."""
    if expression.is_gene.all():
        return None
    used = expression.used
    if points is not None and points.loadings is not None:
        used = np.count_nonzero(points.loadings, axis=1) > 0
    elif points is not None and expression.selected is None and not expression.has_components(points.values, None):
        return None
    others, variance = used & ~expression.is_gene, expression.moments[1]
    if not variance[others].any() or not (used & expression.is_gene).any():
        return None
    names = np.asarray(expression.genes)[others][np.argsort(-variance[others])]
    evidence = (
        f"{others.sum():,} features that are not genes ({listing(names.tolist(), 5)}) "
        f"{'are in' if points else 'would enter'} the PCA, with {variance[others].sum() / variance[used].sum():.1%} "
        "of the variance. Antibodies and hashtags need a normalisation of their own"
    )
    measure = Measure("variance of each feature", variance[used], log=True, flagged=others[used])
    return Finding("non_gene_features", evidence, measure, problem=points is not None, features=~expression.is_gene)


def scaled_genes(points: np.ndarray) -> Finding:
    away = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    measure = Measure("distance from the median cell, over the typical one", away / max(np.median(away), 1e-30))
    return Finding("scaled_genes", SCALED_GENES, measure, problem=False)
