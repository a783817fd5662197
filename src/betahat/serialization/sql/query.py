"""A query as a chain of CTEs. A value that is used twice is computed once, as a column of the earliest possible CTE."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from sqlglot import exp, parse_one

from betahat import limits
from betahat.errors import BetahatError
from betahat.linalg.types import Array
from betahat.serialization.sql.dialects import DIALECTS
from betahat.serialization.sql.syntax import (
    Operand,
    Sql,
    build_case,
    build_literal,
    cast_to_double,
    fill_template,
    quote_identifier,
)

_PREFIX = "_bh"
_SOURCE, _ROW = f"{_PREFIX}_source", f"{_PREFIX}_row"
# CASE compares its branches one by one. A larger table is joined.
_MAX_CASE_BRANCHES = 64
_REMEDY = "Export a model with fewer terms or levels, or leave out the interval."


class Query:
    def __init__(self, table: Sequence[str], dialect: str) -> None:
        self.dialect_name, self.dialect = dialect, DIALECTS[dialect]
        self._table = ".".join(self._format_sql(self._quote_name(part)) for part in table)
        self._source_columns: dict[str, Sql] = {}
        self._stored: dict[Sql, Sql] = {}
        self._stage_by_column: dict[str, int] = {}
        self._projections: dict[int, list[Sql]] = defaultdict(list)
        self._joins: dict[int, list[Sql]] = defaultdict(list)
        self._constant_count = 0

    def _quote_name(self, name: str) -> exp.Identifier:
        if set(name) & set(self.dialect.reserved_characters):
            raise BetahatError(f"The dialect {self.dialect_name!r} does not allow the name {name!r}.", "Rename it.")
        return quote_identifier(name)

    def read_column(self, name: str) -> Sql:
        """Return a column of the table, for use in the first CTE."""
        # SQLite reads an unknown quoted name as a string, unless it is qualified.
        return self._source_columns.setdefault(name, exp.column(self._quote_name(name), _SOURCE))

    def check_capacity(self, constant_count: int) -> None:
        if self._constant_count + constant_count > limits.MAX_SQL_CONSTANTS:
            raise BetahatError(f"The query would have more than {limits.MAX_SQL_CONSTANTS:,} constants.", _REMEDY)

    def count_constants(self, constant_count: int) -> None:
        """Call this before building that many constants."""
        self.check_capacity(constant_count)
        self._constant_count += constant_count

    def _find_stage(self, value: Sql) -> int:
        names = (column.name for column in value.find_all(exp.Column) if not column.table)
        return 1 + max((self._stage_by_column[name] for name in names), default=0)

    def _add_column(self, value: Sql, stage: int) -> Sql:
        name = f"{_PREFIX}{len(self._stage_by_column) + 1}"
        self._stage_by_column[name] = stage
        self._projections[stage].append(exp.Alias(this=value, alias=exp.to_identifier(name)))
        if len(self._stage_by_column) + len(self._source_columns) >= (limit := self.dialect.max_column_count):
            raise BetahatError(f"The query would have more than {limit:,} columns in {self.dialect_name}.", _REMEDY)
        return exp.column(name)

    def store_value(self, operand: Operand) -> Sql:
        """Return a constant or a column that equals `operand`."""
        value = build_literal(operand)
        if isinstance(value, exp.Literal) or (isinstance(value, exp.Column) and not value.table):
            return value
        if value not in self._stored:
            self._stored[value] = self._add_column(value, self._find_stage(value))
        return self._stored[value].copy()

    def apply_template(self, template: str, **operands: Operand) -> Sql:
        """Fill a template that may repeat its operands."""
        return fill_template(template, **{name: self.store_value(value) for name, value in operands.items()})

    def look_up(self, key: Sql, keys: Sequence[Operand], table: Array) -> list[Sql]:
        """Return each column of `table` at the row whose element of `keys` equals `key`, or NULL if there is none."""
        key = self.store_value(key)
        self.count_constants(table.size + len(keys))
        if len(keys) <= _MAX_CASE_BRANCHES:
            return [build_case(key.copy(), zip(keys, column, strict=True)) for column in table.T.tolist()]
        stage = max(self._find_stage(key), 2)
        # The limit of SQLite is 64 tables in a join.
        while len(self._joins[stage]) >= 32:
            stage += 1
        alias = f"{_PREFIX}_table{sum(map(len, self._joins.values())) + 1}"
        names = [f"column{index + 1}" for index in range(table.shape[1] + 1)]  # SQLite allows no other names
        rows = [
            exp.Tuple(expressions=[build_literal(value) for value in (row_key, *row)])
            for row_key, row in zip(keys, table.tolist(), strict=True)
        ]
        columns = None if self.dialect_name == "sqlite" else list(map(exp.to_identifier, names))
        values = exp.Values(expressions=rows, alias=exp.TableAlias(this=exp.to_identifier(alias), columns=columns))
        # COALESCE removes the key's type affinity, with which SQLite would not index the table.
        condition = fill_template("COALESCE(key, NULL) = match", key=key, match=exp.column(names[0], alias))
        self._joins[stage].append(exp.Join(this=values, side="LEFT", on=condition))
        return [self._add_column(cast_to_double(exp.column(name, alias)), stage) for name in names[1:]]

    @cached_property
    def _infinity(self) -> Sql:
        return parse_one(self.dialect.infinity)

    def _format_sql(self, node: Sql) -> str:
        node = node.copy()
        for placeholder in list(node.find_all(exp.Placeholder)):
            placeholder.replace(self._infinity.copy())
        return node.sql(self.dialect_name, copy=False)

    def format_query(self, outputs: Mapping[str, Sql]) -> str:
        """Return the query for the columns of the table, followed by `outputs`."""
        results = [
            exp.Alias(this=self.store_value(value), alias=quote_identifier(name)) for name, value in outputs.items()
        ]
        source = f"{self._table} AS {_SOURCE}"
        carried, relation, last = f"{_SOURCE}.*", source, f"{_PREFIX}_step{max(self._projections)}"
        if self.dialect.projection == "exclude":
            kept = self._format_sql(exp.Star(except_=list(map(exp.column, self._stage_by_column))))
            final_relation = last
        elif self.dialect.projection == "composite":
            carried, kept, final_relation = _SOURCE + f" AS {_ROW}", f"({_ROW}).*", last
        else:
            columns = [self._format_sql(column) for column in self._source_columns.values()] or ["1"]
            keys = [f"{_PREFIX}_key{index + 1}" for index in range(len(columns))]
            carried = "DISTINCT " + ", ".join(map("{} AS {}".format, columns, keys, strict=True))
            kept = f"{_SOURCE}.*"
            final_relation = f"{source} LEFT JOIN {last} ON ({', '.join(columns)}) IS ({', '.join(keys)})"
        ctes = []
        for stage in range(1, max(self._projections) + 1):
            lines = ["SELECT " + ",\n    ".join([carried, *map(self._format_sql, self._projections[stage])])]
            lines += [f"FROM {relation}", *(self._format_sql(join).strip() for join in self._joins[stage])]
            if self.dialect.inlines_ctes:
                lines.append("LIMIT -1 OFFSET 0" if self.dialect_name == "sqlite" else "OFFSET 0")
            relation = f"{_PREFIX}_step{stage}"
            carried = f"{relation}.*"
            ctes.append(f"{relation} AS (\n  " + "\n  ".join(lines) + "\n)")
        selected = ", ".join([kept, *map(self._format_sql, results)])
        return f"WITH {', '.join(ctes)}\nSELECT {selected}\nFROM {final_relation}"
