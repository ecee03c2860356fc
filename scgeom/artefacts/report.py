"""The findings so far, and what could not be checked."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from .finding import Finding, Kind, obsm_name

SCALES = ["not_normalized", "not_logged", "logged_twice", "mixed_scales"]
# For each cause, the findings that follow from it and so are not reported beside it.
EXPLAINS = {
    "smoothed": [*SCALES, "duplicate_cells", "too_few_genes", "empty_cells", "dominant_features"],
    "too_few_genes": ["empty_cells", "duplicate_cells", "dominant_features", "quantized", "mixed_scales"],
    "quantized": [*SCALES, "dominant_features"],
    "mixed_scales": ["dominant_features"],
    "not_logged": ["dominant_features"],
    "non_gene_features": ["dominant_features"],
}


@dataclass
class Report:
    findings: list[tuple[str, Finding]] = field(default_factory=list)
    """Each with the name of the matrix that it concerns."""
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the kinds that could not be checked."""

    def add(self, name: str, found: Iterable[Finding | None]) -> None:
        known = {(finding.kind, matrix) for matrix, finding in self.findings}
        self.findings += [(name, finding) for finding in found if finding and (finding.kind, name) not in known]

    def add_obsm(self, key: str, found: Iterable[Finding | None]) -> None:
        self.add(obsm_name(key), (replace(finding, obsm_key=key) for finding in found if finding))

    def skip(self, reason: str, *kinds: str) -> None:
        self.skipped[reason] = [*self.skipped.get(reason, []), *kinds]

    def checked(self) -> list[str]:
        if "transposed" in self.problems():
            return ["transposed"]
        return [kind for kind in get_args(Kind) if not any(kind in kinds for kinds in self.skipped.values())]

    def cells(self, kind: str, n: int) -> np.ndarray:
        """Which of the `n` cells have a problem of this kind."""
        masks = [finding.mask(n) for _, finding in self.findings if finding.kind == kind and finding.problem]
        return np.any([np.zeros(n, dtype=bool), *masks], axis=0)

    def drop(self, *kinds: str) -> None:
        self.findings = [entry for entry in self.findings if entry[1].kind not in kinds]

    def problems(self) -> list[str]:
        return [finding.kind for _, finding in self.findings if finding.problem]

    def drop_consequences(self) -> None:
        for cause, consequences in EXPLAINS.items():
            if cause in self.problems():
                self.drop(*consequences)
