"""Models whose time or memory grows faster than necessary in a naive implementation."""

import pickle
from functools import partial
from pkgutil import resolve_name

import numpy as np

import betahat as bh
from benchmarks import datasets
from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.results import Answer, Role
from benchmarks.targets import MaxTimeRatio, MinSpeedup, limit_memory, limit_output
from benchmarks.tools import baselines, external, peers, subject

FACTORIAL = datasets.build_categorical(5_000, column_count=10, level_count=2)
CLUSTERED = datasets.add_groups(
    datasets.add_groups(datasets.build_numeric(1_000_000, 3), "g", lambda _: 500, is_categorical=True),
    "firm",
    lambda row_count: row_count // 5,
)
# The upper triangle for 500 features, the intercept and y, at 16 bytes an element in base64, is 2.7 MB.
MAX_PICKLE_MB = 3


def _read_slopes(fit: bh.Fit) -> Answer:
    return {name: values[1:4] for name, values in subject.read_estimates(fit).items()}


def _build_ridge_tool(name: str, role: Role, module: str, target_count: int) -> Tool:
    def set_up(data: Dataset) -> Workload:
        X, y, _ = data.to_arrays()
        targets = y[:, None] + np.random.default_rng(0).random((len(y), target_count))
        estimator_class = resolve_name(f"{module}:Ridge")
        return Workload(lambda: estimator_class(alpha=1.0).fit(X, targets), lambda model: {"coef": model.coef_})

    return Tool(name, role, set_up)


def _build_pickle_tool(name: str, role: Role, module: str) -> Tool:
    def set_up(data: Dataset) -> Workload:
        model = resolve_name(f"{module}:LinearRegression")().fit(*data.to_arrays())
        return Workload(
            partial(pickle.dumps, model),
            lambda pickled: {"coef": pickle.loads(pickled).coef_},
            lambda pickled: len(pickled) / 1e6,
        )

    return Tool(name, role, set_up)


JOBS = [
    Job(
        "factorial",
        FACTORIAL.replace(terms=" * ".join(FACTORIAL.categorical)),
        # Empty groups make coefficients aliased, and tools may drop different ones.
        [subject.build_fit_tool("Polars", read=lambda fit: {"rss": [fit.rss]}), peers.r_lm],
        [MinSpeedup(2), limit_memory(300)],
    ),
    Job(
        "600-categoricals",
        datasets.build_categorical(5_000, column_count=600, level_count=3),
        [subject.build_fit_tool("Polars"), subject.build_fit_tool("NumPy F").as_baseline("dummies"), baselines.qr],
        [MaxTimeRatio(1.5, "dummies")],
    ),
    Job(
        "50x1200",
        datasets.build_numeric(50, 1_200),
        [
            subject.build_fit_tool("NumPy F", read=lambda fit: {"fitted": fit.fitted()}),
            subject.build_fit_tool("NumPy F").map_dataset(lambda data: data.resize(2_500)).as_baseline("full rank"),
            # With more columns than rows, the fit interpolates y.
            Tool("y", "reference", lambda data: Workload(lambda: {"fitted": data.columns["y"]}, dict)),
        ],
        [MaxTimeRatio(1, "full rank")],
    ),
    Job(
        "200k-clusters",
        CLUSTERED.replace(categorical=["g"]),
        [
            subject.build_fit_tool("Polars", read=_read_slopes, vcov=bh.Cluster("firm")),
            # Absorbing g gives the same slopes without a 4 GB design matrix.
            external.build_script_tool("fixest", "fixest_feols.R", "reference", cluster="firm").map_dataset(
                lambda data: data.replace(categorical=[], absorbed=["g"])
            ),
        ],
        [limit_memory(1_500)],
    ),
    Job(
        "ridge-4000-targets",
        datasets.build_numeric(20, 4),
        [
            _build_ridge_tool("betahat", "betahat", "betahat.sklearn", 4_000),
            _build_ridge_tool("scikit-learn", "peer", "sklearn.linear_model", 4_000),
            _build_ridge_tool("400 targets", "baseline", "betahat.sklearn", 400),
        ],
        [MinSpeedup(1), MaxTimeRatio(10, "400 targets")],
    ),
    Job(
        "pickle-500-features",
        datasets.build_numeric(2_000, 500),
        [
            _build_pickle_tool("betahat", "betahat", "betahat.sklearn"),
            _build_pickle_tool("scikit-learn", "peer", "sklearn.linear_model"),
        ],
        [limit_output(MAX_PICKLE_MB)],
    ),
]
