"""A seeded panel, and its fit under any set of features: by betahat, and from explicit matrices."""

from dataclasses import dataclass
from functools import cached_property, partial
from unittest import mock
from zlib import crc32

import numpy as np
import polars as pl
from scipy.linalg import block_diag

import betahat as bh
from support import dense_models as dense
from support.fits import detach_rows

FIRM_COUNT, YEAR_COUNT, LAG_COUNT = 12, 10, 2
EFFECTS = {"absorbed": "firm + year", "iterated": "year + firm", "slopes": "firm[v]"}
TERMS = {"lag": "lag(x)", "smooth": "s(u, k=6, boundary=[0, 1])"}
COVARIANCES = {
    "HC1": "HC1",
    "HC3": "HC3",
    "CR1": "cluster:firm",
    "CR2": "CR2:firm",
    "CR3": "CR3:firm",
    "HAC": bh.HAC(LAG_COUNT),
    "DK": bh.DriscollKraay(LAG_COUNT),
}
OPTIONS = {
    "weights": {"weights": "w"},
    "counts": {"freq": "count"},
    "dropped": {"missing": "drop"},
    "imputed": {"missing": "impute"},
    "subset": {"subset": "v > 0.15"},
    "ridge": {"ridge": 7.0},
    "lasso": {"lasso": 0.1, "l1_ratio": 0.5},
} | {name: {"vcov": vcov} for name, vcov in COVARIANCES.items()}
FEATURES = (*OPTIONS, *EFFECTS, *TERMS, "instruments", "stream", "update", "merge", "saved", "pickled")
# The features of one group are values of the same option.
EXCLUSIVE_GROUPS = ({"dropped", "imputed"}, set(EFFECTS), set(COVARIANCES))


def build_panel(seed, has_missing_values):
    rng, row_count = np.random.default_rng(seed), FIRM_COUNT * YEAR_COUNT
    firm, year = np.divmod(rng.permutation(row_count), YEAR_COUNT)
    x, z, z1, z2, noise, confounder = rng.normal(size=(6, row_count))
    u, v, w = rng.random((3, row_count))
    group, d = rng.integers(3, size=row_count), z1 + z2 + confounder
    y = 5 + x - z + d + group + 3 * np.sin(6 * u) + np.cos(firm) * v + np.sqrt(year) + (noise + confounder) / 3
    columns = {"y": y, "x": x, "z": z + 3, "d": d, "z1": z1, "z2": z2, "u": u, "v": v, "w": 0.3 + 2 * w}
    labels = {"firm": firm, "year": 2000 + year, "g": np.array(list("abc"))[group]}
    table = pl.DataFrame(columns | labels | {"count": rng.integers(1, 4, row_count)})
    if has_missing_values:
        table = table.with_columns(pl.when(pl.Series(rng.random(row_count) > 0.07)).then(name) for name in "yzg")
    return table.head(-5)  # unbalanced, so that some lags are missing


@dataclass(frozen=True)
class Scenario:
    features: frozenset[str]

    def has_any(self, *features):
        return not self.features.isdisjoint(features)

    def select_values(self, values_by_feature):
        return [value for feature, value in values_by_feature.items() if feature in self.features]

    @cached_property
    def table(self):
        return build_panel(crc32(" ".join(sorted(self.features)).encode()), self.has_any("dropped", "imputed"))

    @property
    def formula(self):
        terms = " + ".join(["y ~ x + z + g", *self.select_values(TERMS)])
        return " | ".join([terms, *self.select_values(EFFECTS | {"instruments": "d ~ z1 + z2"})])

    @property
    def options(self):
        options = {"entity": "firm", "time": "year"} if self.has_any("lag", "HAC", "DK") else {}
        return options | {key: value for each in self.select_values(OPTIONS) for key, value in each.items()}

    def limit_explicit_levels(self):
        """Return a context in which a panel of this size is iterated, if the scenario requests that."""
        limit = YEAR_COUNT if self.has_any("iterated") else 500
        return mock.patch("betahat.estimation.levels.MAX_EXPLICIT_LEVELS", limit)

    def open_rows(self, table):
        return table.iter_slices(25) if self.has_any("stream") else table

    def fit_model(self, directory):
        """The rows of `merge` and `update` bring new firms. Saving precedes both."""
        rows = self.table
        if self.has_any("update"):
            rows, new_rows = rows.filter(pl.col("firm") > 2), rows.filter(pl.col("firm") <= 2)
        partitions = [rows.filter(pl.col("firm") % 2 == k) for k in (0, 1)] if self.has_any("merge") else [rows]
        fit_rows = partial(bh.select_terms, criterion="bic") if self.has_any("selected") else bh.fit
        fits = [fit_rows(self.formula, self.open_rows(each), **self.options) for each in partitions]
        fits = [self.restore_fit(fit, directory) for fit in fits]
        fit = bh.merge(fits) if self.has_any("merge") else fits[0]
        return fit.update(self.open_rows(new_rows)) if self.has_any("update") else fit

    def restore_fit(self, fit, directory):
        if self.has_any("saved"):
            fit.save(directory / "model.json")
            fit = bh.load(directory / "model.json")
        return detach_rows(fit) if self.has_any("pickled") else fit

    @cached_property
    def used_rows(self):
        """The rows in use, repeated by their counts and imputed, with their `index` in `table`."""
        rows = self.table.with_row_index().with_columns(w=pl.col("w") if self.has_any("weights") else 1.0)
        if self.has_any("lag"):
            previous = rows.select("firm", pl.col("year") + 1, pl.col("x").alias("lag(x)"))
            rows = rows.join(previous, on=["firm", "year"], how="left")
        if self.has_any("subset"):
            rows = rows.filter(pl.col("v") > 0.15)
        if self.has_any("counts"):
            rows = rows[np.repeat(np.arange(len(rows)), rows["count"])]
        if not self.has_any("imputed"):
            return rows.drop_nulls()
        numbers = [pl.col(name) for name in ("z", "lag(x)") if name in rows.columns]
        return rows.drop_nulls("y").with_columns(
            pl.col("g").fill_null("(missing)"),
            *(column.fill_null(column.mean()) for column in numbers),
            *(column.is_null().name.map("is.na({})".format) for column in numbers),
        )

    def build_named_columns(self):
        """Return the numeric columns and the indicators, by the names of their coefficients."""
        rows, is_penalized = self.used_rows, self.has_any("ridge", "lasso")
        names = ["x", "z", *self.select_values({"lag": "lag(x)", "instruments": "d"})]
        names += [name for name in rows.columns if name.startswith("is.na") and rows[name].any()]
        levels = sorted(set(rows["g"]) - (set() if is_penalized else {"a"}))
        indicators = {f"g[{level}]": 1.0 * (rows["g"] == level).to_numpy() for level in levels}
        return {name: 1.0 * rows[name].to_numpy() for name in names}, indicators

    def build_effects(self):
        firms, years = (dense.build_indicators(self.used_rows[name].to_numpy()) for name in ("firm", "year"))
        if self.has_any("slopes"):
            return dense.build_effect_basis([firms, firms * self.used_rows["v"].to_numpy()[:, None]])
        return dense.build_effect_basis([firms, years]) if self.has_any(*EFFECTS) else np.ones((len(firms), 1))

    def compute_expected(self):
        """Return the coefficients and the standard errors by name, and the fitted value of each of `used_rows`."""
        y, weights, u, z1, z2 = (self.used_rows[name].to_numpy() for name in ("y", "w", "u", "z1", "z2"))
        (numbers, indicators), effects = self.build_named_columns(), self.build_effects()
        columns = numbers | indicators
        X = np.column_stack([*columns.values(), effects])
        within = X[:, : len(numbers)] - dense.project_columns(X[:, : len(numbers)], effects, weights)
        scales = np.sqrt([*np.average(within**2, 0, weights), *[1] * len(indicators), *[0] * effects.shape[1]])
        covariance = np.full((len(columns),) * 2, np.nan)
        if self.has_any("lasso"):
            coefficients = dense.solve_elastic_net(X, y, weights, scales, *OPTIONS["lasso"].values())
        elif self.has_any("ridge"):
            penalty = OPTIONS["ridge"]["ridge"] * np.diag(scales**2)
            coefficients = dense.solve_least_squares(X, y, weights, penalty).coefficients
        else:
            if self.has_any("smooth"):
                basis, penalty = dense.build_spline(u, np.linspace(0, 1, 6))
                X, penalty = np.column_stack([X, basis]), block_diag(np.zeros((X.shape[1],) * 2), penalty)
                fit = dense.solve_reml(X, y, weights, penalty)
            elif self.has_any("instruments"):
                instruments = np.column_stack([np.delete(X, list(columns).index("d"), axis=1), z1, z2])
                fit = dense.solve_least_squares(X, y, weights, instruments=instruments)
            else:
                fit = dense.solve_least_squares(X, y, weights)
            coefficients, covariance = fit.coefficients, self.compute_covariance(fit)
        errors = np.sqrt(covariance.diagonal()[: len(columns)])
        return dict(zip(columns, coefficients, strict=False)), dict(zip(columns, errors, strict=True)), X @ coefficients

    def compute_covariance(self, fit):
        firm, year = (self.used_rows[name].to_numpy() for name in ("firm", "year"))
        row_count, firm_count, same_firm = len(firm), len(set(firm)), firm == firm[:, None]
        bartlett_weights = (1 - np.abs(year - year[:, None]) / (LAG_COUNT + 1)).clip(0)
        match self.select_values({name: name for name in COVARIANCES}):
            case ["HC1"]:
                return dense.compute_sandwich(fit, np.eye(row_count)) * row_count / fit.df_resid
            case ["HC3"]:
                return dense.compute_sandwich(fit, np.diag((1 - dense.compute_leverages(fit)) ** -2.0))
            case ["CR1"]:
                # As in fixest, effects that are nested in the clusters cost no degrees of freedom.
                df = fit.df_resid + (firm_count - 1) * self.has_any(*EFFECTS)
                return dense.compute_sandwich(fit, same_firm) * firm_count / (firm_count - 1) * (row_count - 1) / df
            case ["CR2"]:
                return dense.compute_cr2(fit, firm)
            case ["CR3"]:
                return dense.compute_cr3(fit, firm)
            case ["HAC"]:
                return dense.compute_sandwich(fit, bartlett_weights * same_firm)
            case ["DK"]:
                return dense.compute_sandwich(fit, bartlett_weights)
        return dense.compute_classical_covariance(fit)
