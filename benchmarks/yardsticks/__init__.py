"""The measures, simulations and baselines that scgeom is judged by. None of them imports scgeom."""
