"""pyfixest's feols, without the copies that it stores by default. Option `solver` is "map" or "lsmr"."""

from typing import Any

from pyfixest import LsmrDemeaner, MapDemeaner, feols


def run_workload(table: Any, request: dict[str, Any]) -> Any:
    demeaner = {"map": MapDemeaner, "lsmr": LsmrDemeaner}[request.get("solver", "map")]()
    return feols(request["formula"], table, vcov="iid", demeaner=demeaner, copy_data=False, store_data=False, lean=True)


def read_answer(model: Any) -> dict[str, Any]:
    return {"coef": model.coef(), "se": model.se()}
