"""Several fits side by side, for a paper."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from betahat.atomic import open_output
from betahat.errors import BetahatError, Option, check_choice, format_list
from betahat.model.fit import Fit
from betahat.presentation.tables import formats
from betahat.presentation.tables.contents import TableContents, build_contents, select_names


@dataclass(frozen=True, repr=False)
class RegressionTable:
    """The result of `tabulate_fits`. It prints as text, and notebooks show it as HTML.

    Examples
    --------
    >>> table = bh.tabulate_fits([bh.fit("petal_length ~ petal_width", bh.datasets.iris())])
    >>> "2.230***" in str(table)
    True
    """

    _contents: TableContents

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table in the format that the extension of `path` names.

        Parameters
        ----------
        path : str or path-like
            A .tex, .md, .html, .docx or .txt file. Word needs `betahat[tables]`.

        Examples
        --------
        >>> bh.tabulate_fits([bh.fit("petal_length ~ petal_width", bh.datasets.iris())]).save("table.tex")
        >>> from pathlib import Path
        >>> print(Path("table.tex").read_text().splitlines()[1])
        \\begin{tabular}{lc}
        """
        data = formats.WRITERS[get_table_extension(path)](self._contents)
        with open_output(path) as stream:
            stream.write(data)

    def __repr__(self) -> str:
        return formats.format_text(self._contents)

    def _repr_html_(self) -> str:
        return formats.format_html(self._contents)


def get_table_extension(path: str | os.PathLike[str]) -> str:
    extension = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else ""
    if extension not in formats.WRITERS:
        raise BetahatError(
            f"Cannot tell the table format of {path}.", f"End it with one of {format_list(formats.WRITERS)}."
        )
    return extension


def tabulate_fits(
    fits: Mapping[str, Fit] | Sequence[Fit] | Fit,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    stars: bool = True,
    digits: int = 3,
) -> RegressionTable:
    """Tabulate fits side by side, with their standard errors, absorbed effects, N and R².

    Parameters
    ----------
    fits : mapping or sequence of Fit
        The fits by heading. Those of a sequence are numbered.
    keep, drop : str or sequence of str, optional
        The coefficients to show, in this order, or to omit. Each is a name, a term or else a regular expression.
    rename : mapping, optional
        Labels for coefficients, responses and absorbed effects. It may have names that this table lacks.
    stars : bool
        Whether to mark p-values below 0.1, 0.05 and 0.01. A fit without standard errors has no stars.
    digits : int
        The number of decimals. A value that would round to zero gets two significant digits.

    Returns
    -------
    RegressionTable

    Examples
    --------
    >>> fit = bh.fit("petal_length ~ petal_width | species", bh.datasets.iris())
    >>> print(bh.tabulate_fits({"Within": fit}, stars=False))
                         Within
                      petal_length
    ------------------------------
    petal_width          1.019
                        (0.152)
    ------------------------------
    species effects       Yes
    ------------------------------
    N                     150
    R²                   0.955
    Within R²            0.235
    Standard errors    classical
    ------------------------------
    Standard errors in parentheses.
    """
    if not isinstance(fits, Mapping):
        fits = {f"({number})": fit for number, fit in enumerate(fits if isinstance(fits, Iterable) else [fits], 1)}
    if not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise BetahatError("fits must hold one or more results of fit().", "Pass [a, b] or {'OLS': a, 'IV': b}.")
    check_choice("stars", stars, (True, False))
    check_choice("digits", digits, range(16))
    if not isinstance(rename, Mapping | None):
        raise BetahatError(
            t"{Option('rename')} must map names to labels, as in {{'educ': 'Schooling'}}, not {rename!r}."
        )
    results = {str(heading): fit._result for heading, fit in fits.items()}
    names = select_names(list(results.values()), _parse_patterns("keep", keep), _parse_patterns("drop", drop) or ())
    labels = {name: str(label) for name, label in (rename or {}).items()}
    return RegressionTable(build_contents(results, names, labels, stars, digits))


def _parse_patterns(option: str, value: str | Iterable[str] | None) -> list[str] | None:
    if value is None:
        return None
    patterns = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise BetahatError(t"{Option(option)} must be a name or a list of names, not {value!r}.")
    return patterns
