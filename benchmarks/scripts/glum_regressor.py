"""glum's Gaussian GLM without a penalty. It computes no standard errors."""

from typing import Any

from glum import GeneralizedLinearRegressor


def prepare_input(table: Any, request: dict[str, Any]) -> tuple[Any, Any]:
    X = table[request["numeric"] + request["categorical"]]
    return X if request["categorical"] else X.to_numpy(), table[request["response"]].to_numpy(float)


def run_workload(arrays: tuple[Any, Any], request: dict[str, Any]) -> Any:
    model = GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True, fit_intercept=request["intercept"])
    return model.fit(*arrays)


def read_answer(model: Any) -> dict[str, Any]:
    return {"coef": [model.intercept_, *model.coef_] if model.fit_intercept else model.coef_}
