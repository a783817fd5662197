"""The frame that `compare` returns. Importing this module imports Polars."""

import polars as pl


class ComparisonFrame(pl.DataFrame):
    """A frame that labels `rank` for display, because next to errors it would read as a ranking of the models."""

    def _label_rank(self) -> pl.DataFrame:
        return pl.DataFrame(self.get_columns()).rename({"rank": "parameters (rank)"}, strict=False)

    def __str__(self) -> str:
        with pl.Config(tbl_cols=-1):
            return str(self._label_rank())

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        return self._label_rank()._repr_html_(_from_series=_from_series)
