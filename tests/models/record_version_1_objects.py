"""Write version-1/objects: further objects that release 0.1.0 (commit 3d80a46) pickles, and their results.

Run it only with that commit on the import path. The files are never written again.
"""

import json
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np
from models.record_version_1 import FEATURES, build_new_rows, build_table, fit_models

OUTPUT_DIRECTORY = Path(__file__).parent / "version-1" / "objects"


def build_objects(bh):
    from sklearn.pipeline import make_pipeline

    from betahat.sklearn import Basis, FormulaRegressor, LinearRegression, Ridge

    table = build_table()
    X, y = table[FEATURES].to_numpy(), table["y"].to_numpy()
    # Pairs of calls that differ only in their arguments, with one call nested in another.
    formula = "ns(x, df=3) + ns(z, df=3) + rbf(x, z, 2) + scale(center(w) ** 2) + I(x * sd(z) - mean(w)):g"
    return {
        "cluster": bh.Cluster("firm", "year"),
        "hac": bh.HAC(3),
        "unfitted": [LinearRegression(), Ridge(2.0), Basis("bs(x, df=4)"), FormulaRegressor(vcov=bh.HAC(1))],
        "fits": bh.fit("y + y2 ~ x + g", table, vcov=bh.Cluster("firm")),
        "guess": bh.fit("y + y2 ~ poly(x, 2) + poly(z, 2) + g", table)["y2"].with_coef(np.arange(7.0)),
        "pipeline": make_pipeline(Basis(formula, levels={"g": ["c", "b", "a"]}), Ridge(3.0)).fit(table, y),
        "float32": LinearRegression().fit(np.column_stack([X, X[:, 0] + X[:, 1]]).astype(np.float32), y),
    }


def describe_objects(objects):
    rows, guess, ridge = build_new_rows(), objects["guess"], objects["pipeline"][-1]
    return {
        "fits": [[*fit.predict(rows), *fit.se.values()] for fit in objects["fits"].values()],
        "guess": [*guess.predict(rows), guess.rss, *guess.gradient],
        "pipeline": objects["pipeline"].predict(rows).tolist(),
        "ridge_result": [*ridge.result_.coef.values(), ridge.result_.rss, ridge.result_.df_resid],
        "float32": [objects["float32"].rank_, *objects["float32"].coef_.tolist()],
    }


def main():
    import betahat as bh

    warnings.simplefilter("ignore", bh.BetahatWarning)
    objects = build_objects(bh)
    OUTPUT_DIRECTORY.mkdir()
    for name, value in objects.items():
        (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
    (OUTPUT_DIRECTORY / "coefficients.pickle").write_bytes(pickle.dumps(fit_models(bh)["hc1_absorbed"].coef))
    joblib.dump(objects, OUTPUT_DIRECTORY / "all.joblib")
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(describe_objects(objects)) + "\n")


if __name__ == "__main__":
    main()
