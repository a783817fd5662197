"""Test errors on the raw Ames house prices, beside a scikit-learn pipeline: python -m benchmarks.messy_table"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.data import get_shared_directory

SPLIT_COUNT, TEST_ROW_COUNT = 10, 365


def write_split(directory: Path, seed: int) -> tuple[Path, Path]:
    """Split the lines of the file, so that each part has the original text."""
    header, *lines = (get_shared_directory() / "data/real/ames_train.csv").read_text().splitlines()
    shuffled = np.random.default_rng(seed).permutation(lines)
    train, test = directory / "train.csv", directory / "test.csv"
    train.write_text("\n".join([header, *shuffled[TEST_ROW_COUNT:]]))
    test.write_text("\n".join([header, *shuffled[:TEST_ROW_COUNT]]))
    return train, test


def run_command(*arguments: str | Path) -> str:
    return subprocess.run(
        [sys.executable, "-m", "betahat", *arguments], capture_output=True, check=True, text=True
    ).stdout


def score_betahat(train: Path, test: Path) -> tuple[float, int]:
    """Return the RMSE of log(SalePrice), and the number of unscored rows."""
    model = train.with_name("model.json")
    run_command("fit", train, "log(SalePrice) ~ . - Id", "--missing", "impute", "--lasso", "auto", "--save", model)
    metrics = json.loads(run_command("evaluate", model, test, "--model-scale", "--json"))
    return metrics["rmse"], metrics["n_unscored"]


def score_scikit_learn(train: Path, test: Path, scales_dummies: bool) -> float:
    """Return the RMSE of log(SalePrice). Pipelines differ in whether they scale the one-hot columns."""
    training_rows = pd.read_csv(train, index_col="Id", keep_default_na=False, na_values="NA")
    text_types = dict.fromkeys(training_rows.select_dtypes(exclude="number"), "str")
    test_rows = pd.read_csv(test, index_col="Id", keep_default_na=False, na_values="NA", dtype=text_types)
    training_y, test_y = (np.log(rows.pop("SalePrice")) for rows in (training_rows, test_rows))
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline = make_pipeline(encoder, StandardScaler(with_std=scales_dummies), LassoCV(cv=10, max_iter=10_000))
    return root_mean_squared_error(test_y, pipeline.fit(training_rows, training_y).predict(test_rows))


def main() -> None:
    rows = []
    with TemporaryDirectory() as directory:
        for seed in range(SPLIT_COUNT):
            paths = write_split(Path(directory), seed)
            rows.append((*score_betahat(*paths), *(score_scikit_learn(*paths, scales) for scales in (False, True))))
    peers = ["scikit-learn, numbers scaled", "scikit-learn, all scaled"]
    table = pd.DataFrame(rows, columns=["betahat", "unscored", *peers])
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(5).to_string())
    for peer in peers:
        differences = table["betahat"] - table[peer]
        print(f"betahat less {peer}: {differences.mean():+.4f} ± {differences.sem():.4f}")


if __name__ == "__main__":
    main()
