"""Features built on a fit: curves, predictions, inference, comparison, plots and groups."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MaxTimeRatio, MinSpeedup, limit_output, limit_time
from benchmarks.tools import baselines, features, peer_features, peers, subject

DIAMONDS = datasets.build_diamonds(1_000_000)
STORES = datasets.build_stores(2_000_000)
POWERS = " + ".join(f"I(x**{power})" for power in range(1, 11))
PLOTS = [features.build_plot_tool(kind) for kind in ["diagnostics", "observed", "qq"]] + [
    features.build_plot_tool(kind, by="x0") for kind in ["fit", "residuals"]
]
MONTHS = datasets.add_groups(STORES, "month", lambda row_count: 120)

JOBS = [
    Job(
        "spline",
        datasets.build_curve(2_000_000, "bs(x, df=10)"),
        [
            features.curve,
            peer_features.build_statsmodels_curve_tool("bs(x, df=10)"),
            peer_features.build_sklearn_curve_tool("bs"),
        ],
        [MinSpeedup(5)],
        tolerance=1e-4,  # scikit-learn defines the knots' quantiles a little differently.
    ),
    Job(
        "polynomial",
        datasets.build_curve(2_000_000, "poly(x, 10)"),
        [
            features.curve,
            peer_features.build_statsmodels_curve_tool(POWERS),
            peer_features.build_sklearn_curve_tool("poly"),
        ],
        [MinSpeedup(5)],
    ),
    Job("predict", DIAMONDS, [features.predict, peer_features.statsmodels_predict], [MinSpeedup(5)]),
    Job(
        "interval",
        DIAMONDS,
        [features.interval, peer_features.build_statsmodels_interval_tool(from_table=True)],
        [MinSpeedup(5)],
    ),
    *(
        Job(
            kind,
            DIAMONDS,
            [features.build_vcov_tool(kind), peer_features.build_statsmodels_vcov_tool(kind)],
            [MinSpeedup(2), MinSpeedup(10)],
        )
        for kind in ["HC1", "HC3"]
    ),
    Job(
        "influence",
        DIAMONDS,
        [features.influence, peer_features.statsmodels_influence],
        [MinSpeedup(2), MinSpeedup(10)],
    ),
    Job(
        "compare",
        DIAMONDS,
        [features.compare, peer_features.cross_val_score, features.one_fit],
        [MinSpeedup(20), MaxTimeRatio(4, "one fit")],
        tolerance=0.01,  # The folds are not the same.
    ),
    Job(
        "sklearn-1Mx50",
        datasets.build_numeric(1_000_000, 50),
        [*features.linear_regression, peers.sklearn, baselines.qr],
        [MinSpeedup(10)],
    ),
    Job(
        "sklearn-200",
        datasets.build_numeric(200, 3),
        [*features.linear_regression, peers.sklearn, baselines.qr],
        [MinSpeedup(1)],
    ),
    Job("plot", datasets.build_numeric(10_000_000, 3), PLOTS, [limit_time(2), limit_output(1)]),
    Job("fit_by", STORES, [features.fit_by, peer_features.polars_ds_groups, baselines.memory_scan], [MinSpeedup(5)]),
    Job(
        "absorbed",
        STORES.replace(absorbed=["store"]),
        [*subject.build_fit_tools("Polars", "pandas"), peers.fixest, peers.pyfixest, baselines.memory_scan],
        [MinSpeedup(3, "fixest"), MinSpeedup(7.5, "pyfixest")],
    ),
    Job(
        "absorbed-two",
        MONTHS.replace(absorbed=["store", "month"]),
        [subject.build_fit_tool("Polars"), peers.fixest, peers.pyfixest, baselines.memory_scan],
        [MinSpeedup(3, "fixest")],
    ),
]
