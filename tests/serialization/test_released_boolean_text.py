"""In release 0.1.0, flag == 'true' was false in every row. Its models keep that meaning."""

from pathlib import Path

from numpy.testing import assert_allclose

import betahat as bh

# Saved by 0.1.0 from y ~ I(flag=='true'). It predicted the mean of y, 5.2, for every row.
MODEL_PATH = Path(__file__).parents[1] / "models" / "boolean_text_0.1.0.json"


def test_released_model_predicts_as_it_did(tmp_path):
    bh.load(MODEL_PATH).save(tmp_path / "model.json")
    for path in (MODEL_PATH, tmp_path / "model.json"):
        assert_allclose(bh.load(path).predict({"flag": [True, False]}), [5.2, 5.2])
