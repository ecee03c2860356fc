from textwrap import fill

import pandas as pd

from ..artefacts.finding import one_statement_per_line

COLUMNS = {"kind", "severity", "n_cells", "matrix", "samples", "evidence", "fix"}


class Findings(pd.DataFrame):
    """A DataFrame that prints its long texts whole. Anything derived from it is a plain DataFrame."""

    def __repr__(self) -> str:
        if not set(self.columns) >= COLUMNS:
            return super().__repr__()
        problems = int((self["severity"] == "problem").sum())
        notes = int(((self["severity"] == "note") & (self["kind"] != "not_checked")).sum())
        lines = [f"{problems or 'No'} problem{'s' * (problems != 1)} found."]
        if notes:
            lines[0] += f" There {'is 1 note' if notes == 1 else f'are {notes} notes'} on what else shapes the map."
        for row in self.itertuples():
            where = f" in {row.matrix}: {row.n_cells:,} cells" if row.matrix else ""
            samples = f", samples: {row.samples}" if row.samples else ""
            lines += ["", f"{row.severity.upper()} {row.kind}{where}{samples}"]
            lines.append(fill(row.evidence, 100, initial_indent="  ", subsequent_indent="  "))
            lines += ["  fix: " + one_statement_per_line(row.fix).replace("\n", "\n       ")] * bool(row.fix)
        return "\n".join([*lines, "", fill(self._checked(), 100, subsequent_indent="  ")]).rstrip()

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None, "display.html.use_mathjax", False):
            return self.to_html(index=False, justify="left") + f"<p>{self._checked()}</p>"

    def _checked(self) -> str:
        return f"Checked: {', '.join(self.attrs['checked'])}." if "checked" in self.attrs else ""
