"""Databases that run exported queries."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

SQL_TYPES = {
    pl.Float64: "DOUBLE PRECISION",
    pl.Float32: "REAL",
    pl.Int32: "INTEGER",
    pl.Int64: "BIGINT",
    pl.Boolean: "BOOLEAN",
    pl.String: "TEXT",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
    pl.Duration: "INTERVAL",
}


def get_sql_type(dtype):
    return "TIMESTAMPTZ" if getattr(dtype, "time_zone", None) else SQL_TYPES[dtype.base_type()]


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


@dataclass
class Database:
    dialect: str
    connection: object

    def load_table(self, frame, name="data"):
        """Create the table, with a first column `row_index` by which `fetch_rows` sorts."""
        frame = frame.with_row_index("row_index").cast({"row_index": pl.Int64})
        columns = ", ".join(f"{quote_name(n)} {get_sql_type(dtype)}" for n, dtype in frame.schema.items())
        self.connection.execute(f"DROP TABLE IF EXISTS {quote_name(name)}")
        self.connection.execute(f"CREATE TABLE {quote_name(name)} ({columns})")
        if self.dialect == "duckdb":
            self.connection.from_arrow(frame.to_arrow()).create_view("loaded_rows")
            self.connection.execute(f"INSERT INTO {quote_name(name)} SELECT * FROM loaded_rows")
        elif self.dialect == "sqlite":
            rows = frame.with_columns(pl.selectors.temporal().dt.to_string("iso")).rows()
            self.connection.executemany(f"INSERT INTO {quote_name(name)} VALUES ({', '.join('?' * frame.width)})", rows)
        else:
            with self.connection.cursor().copy(f"COPY {quote_name(name)} FROM STDIN") as copy:
                for row in frame.rows():
                    copy.write_row(row)

    def fetch_rows(self, query):
        """Return the names of the result's columns, and its rows."""
        cursor = self.connection.execute(query)
        return [column[0] for column in cursor.description], sorted(cursor.fetchall(), key=lambda row: row[0])

    def predict_rows(self, fit, frame, table="data", **options):
        """Return the columns that the query adds, with NaN for NULL."""
        self.load_table(frame, table)
        names, rows = self.fetch_rows(fit.to_sql([table], self.dialect, **options))
        added_names = ["prediction", "lower", "upper"] if options.get("interval") else ["prediction"]
        assert names == ["row_index", *frame.columns, *added_names]
        assert [row[0] for row in rows] == list(range(len(frame)))
        values = [row[-len(added_names) :] for row in rows]
        assert all(value is None or (type(value) is float and value == value) for row in values for value in row)
        return np.array(values, dtype=float)


@contextmanager
def start_postgres():
    """Yield a connection to a new server, which listens on a free port of 127.0.0.1."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not programs:
        reason = "PostgreSQL is not in /usr/lib/postgresql; install Debian's package postgresql"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    import psycopg

    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [programs[-1], "--silent", "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdin=subprocess.DEVNULL)

        run_pg_ctl("initdb", "-o", "--no-sync --auth=trust --username=betahat --encoding=UTF8 --no-locale")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        run_pg_ctl("start", "--log", f"{directory}/log", "-o", f"-F -h 127.0.0.1 -p {port} -k {directory}")
        try:
            address = {"host": "127.0.0.1", "port": port, "user": "betahat", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as connection:
                yield connection
        finally:
            run_pg_ctl("stop", "--mode", "immediate")


@contextmanager
def open_database(dialect):
    connectors = {"duckdb": duckdb.connect, "sqlite": lambda: closing(sqlite3.connect(":memory:"))}
    with connectors.get(dialect, start_postgres)() as connection:
        if dialect != "sqlite":
            connection.execute("SET TimeZone = 'Asia/Kathmandu'")  # no result may depend on it
        yield Database(dialect, connection)
