"""How faithful a map is to its data. `score` works on arrays; `scgeom.tl.quality` on an AnnData."""

from .report import mean_rank, score, score_maps

__all__ = ["mean_rank", "score", "score_maps"]
