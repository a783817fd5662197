"""The plug-in attributes through which maketables takes a fit, as in `maketables.ETable([fit])`."""

import math
from typing import Any

from betahat.errors import import_extra
from betahat.model.methods.statistics import StatisticsMixin
lazy from betahat.presentation.tables.contents import describe_covariance, list_absorbed_labels

_ATTRIBUTES = {"N": "n"} | {name: name for name in ("r2", "adj_r2", "r2_within", "aic", "bic", "df_resid")}
_ATTRIBUTES |= {"ll": "loglik", "fvalue": "f", "f_pvalue": "f_p"}
_COLUMNS = {"estimate": "b", "se": "se", "t": "t", "p": "p", "lower": "ci95l", "upper": "ci95u"}


class MaketablesMixin(StatisticsMixin):
    @property
    def __maketables_coef_table__(self) -> Any:
        columns = self._result.compute_table_columns()
        data = {key: columns[name] for name, key in _COLUMNS.items()}
        return import_extra("pandas", "tables").DataFrame(data, index=list(self._result.estimate.names))

    def __maketables_stat__(self, key: str) -> float | str | None:
        if key == "se_type":
            return describe_covariance(self._result)
        value = getattr(self, _ATTRIBUTES[key]) if key in _ATTRIBUTES else math.nan
        return None if math.isnan(value) else value

    @property
    def __maketables_depvar__(self) -> str:
        return self._result.estimate.response.label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(list_absorbed_labels(self._result)) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, str]:
        return {"vcov_type": describe_covariance(self._result)}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "r2", *(["r2_within"] if list_absorbed_labels(self._result) else []), "se_type"]
