"""Loading of saved models. docs/saving.md describes their record."""

import os

# Pickles look up `restore` in this module.
from betahat.model.fit import Fit, restore
from betahat.serialization.json_file import read_record, validate_path


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model that `Fit.save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The JSON file.

    Returns
    -------
    Fit
        The model, without its training rows.

    Examples
    --------
    >>> bh.fit("petal_length ~ petal_width", bh.datasets.iris()).save("model.json")
    >>> bh.load("model.json").predict({"petal_width": [1.0]}).round(2)
    array([3.31])
    """
    return restore(read_record(validate_path(path)), os.fspath(path))
