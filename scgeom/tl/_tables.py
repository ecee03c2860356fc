from html import escape

import pandas as pd


class SizeTable(pd.DataFrame):
    """A DataFrame that says, when it is printed, which space its sizes refer to."""

    @property
    def _constructor(self) -> type["SizeTable"]:
        return SizeTable

    def _caption(self) -> str:
        return f"Sizes are measured in {self.attrs['space']}." if "space" in self.attrs else ""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self._caption()}".rstrip()

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{escape(self._caption())}</p>"


class DriverTable(pd.DataFrame):
    """A DataFrame of covariates that prints the map's regions below it. Anything derived from it is a plain one."""

    @property
    def splits(self) -> pd.DataFrame:
        """A row for each region of the map: what sets it apart from the region that it is compared with."""
        return pd.DataFrame(self.attrs.get("splits", {"region": []})).set_index("region")

    def __repr__(self) -> str:
        lines = [self.to_string(float_format="{:.3f}".format)]
        for row in self.splits.itertuples():
            cause = f"{row.covariate} ({row.here} against {row.there})" if row.covariate else "no covariate"
            lines += ["", f"Region {row.Index} ({row.n_cells:,} cells) differs from region {row.versus} by {cause}"]
            lines += [f"  {side}: {genes}" for side, genes in (("up", row.genes_up), ("down", row.genes_down)) if genes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return "".join(table.to_html(float_format="{:.3f}".format) for table in (self, self.splits) if len(table))
