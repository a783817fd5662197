"""Time a peer's Python script. tools/external.py describes the protocol."""

import json
import runpy
import sys
from pathlib import Path
from typing import Any


def run_request(request: dict[str, Any]) -> dict[str, Any]:
    # Imported here, so that an interpreter without them is reported as a missing peer.
    import numpy as np
    import pandas as pd

    from benchmarks.storage import CategoricalCodes, read_columns
    from benchmarks.timing import time_repeatedly

    script = runpy.run_path(request["script"])
    prepare_input = script.get("prepare_input", lambda table, request: table)
    table = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(*column) if isinstance(column, CategoricalCodes) else column
            for name, column in read_columns(Path(request["data_directory"])).items()
        }
    )
    script["run_workload"](prepare_input(table.head(request["warm_up_row_count"]), request), request)
    workload_input = prepare_input(table, request)
    timing = time_repeatedly(lambda: script["run_workload"](workload_input, request))
    answer = {name: np.asarray(values, float).tolist() for name, values in script["read_answer"](timing.result).items()}
    return {"seconds": timing.seconds, "memory_mb": timing.memory_mb, "run_count": timing.run_count, "answer": answer}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    try:
        Path(request["output_path"]).write_text(json.dumps(run_request(request)))
    except ModuleNotFoundError as error:
        print(error, file=sys.stderr)
        sys.exit(3)  # MISSING_PACKAGE_STATUS in tools/external.py
