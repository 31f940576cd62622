"""SQLite, DuckDB and a throwaway PostgreSQL server, each holding a table as it usually would."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa


def quoted(name):
    return '"{}"'.format(name.replace('"', '""'))


class Database:
    def scores(self, sql):
        """A row for each of the table's, and a column for each expression."""
        texts = sql.values() if isinstance(sql, dict) else [sql]
        query = f"SELECT {', '.join(texts)} FROM held ORDER BY held.place"
        return np.array(self.connection.execute(query).fetchall(), float)


def with_places(table):
    return table.append_column("place", pa.array(range(len(table))))


def cells(table, convert=lambda value: value):
    return [[*map(convert, row.values())] for row in with_places(table).to_pylist()]


class Sqlite(Database):
    dialect = "sqlite"

    def __init__(self, cleanup):
        self.connection = cleanup.enter_context(closing(sqlite3.connect(":memory:")))

    def load(self, table):
        def stored(value):
            return (
                str(value)
                if isinstance(value, date)
                else float(value)
                if isinstance(value, Decimal)
                else value
            )

        names = with_places(table).column_names
        self.connection.execute("DROP TABLE IF EXISTS held")
        self.connection.execute(f"CREATE TABLE held ({', '.join(map(quoted, names))})")
        marks = ", ".join("?" * len(names))
        self.connection.executemany(f"INSERT INTO held VALUES ({marks})", cells(table, stored))


class Duckdb(Database):
    dialect = "duckdb"

    def __init__(self, cleanup):
        self.connection = cleanup.enter_context(duckdb.connect(config={"threads": 1}))
        self.connection.execute("SET TimeZone = 'Asia/Kolkata'")

    def load(self, table):
        self.connection.register("given", with_places(table))
        self.connection.execute("CREATE OR REPLACE TABLE held AS FROM given")


def postgres_programs():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    assert found or not os.environ.get("FASTMLE_NEEDS_POSTGRES"), "PostgreSQL is not installed"
    return found and Path(found).resolve().parent


def _postgres_type(kind):
    types = pa.types
    if types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    checks = {
        "BOOLEAN": types.is_boolean,
        "BIGINT": types.is_signed_integer,
        "NUMERIC": lambda kind: types.is_decimal(kind) or types.is_integer(kind),
        "REAL": types.is_float32,
        "DOUBLE PRECISION": types.is_floating,
        "DATE": types.is_date,
    }
    return next((name for name, holds in checks.items() if holds(kind)), "TEXT")


class Postgres(Database):
    """It listens only on a socket in its own temporary folder."""

    dialect = "postgres"

    def __init__(self, cleanup, programs):
        import psycopg

        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--auth=trust",
            "--username=tests",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        options = (
            f"-c listen_addresses= -k {folder} -c fsync=off -c jit=off -c timezone=Europe/Paris"
        )
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        cleanup.callback(run, "pg_ctl", "stop", "--mode=immediate")
        connection = psycopg.connect(host=folder, user="tests", dbname="postgres", autocommit=True)
        self.connection = cleanup.enter_context(connection)

    def load(self, table):
        fields = (f"{quoted(f.name)} {_postgres_type(f.type)}" for f in with_places(table).schema)
        self.connection.execute(
            f"DROP TABLE IF EXISTS held; CREATE TABLE held ({', '.join(fields)})"
        )
        with self.connection.cursor().copy("COPY held FROM STDIN") as copy:
            for row in cells(table):
                copy.write_row(row)


@contextmanager
def open_databases():
    with ExitStack() as cleanup:
        programs = postgres_programs()
        yield [
            Sqlite(cleanup),
            Duckdb(cleanup),
            *([Postgres(cleanup, programs)] if programs else []),
        ]
