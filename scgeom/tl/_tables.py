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
