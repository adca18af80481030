"""Running an exported model, as a user would."""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pymysql

from gecpgm import AutoGECClassifier
from gecpgm.export import to_onnx, to_sql

SOCKETS = os.environ.get("GECPGM_SOCKETS")  # a folder, as `.ci/databases` fills it
TABLE = 'new "loans".2024'


def in_sqlite(model, X, **options):
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql(TABLE, database, index=False)
        return pd.read_sql(to_sql(model, TABLE, dialect="sqlite", **options), database)


def in_duckdb(model, X, zone="UTC", **options):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute(f"SET timezone = '{zone}'")
        database.register("given", X)
        database.execute('CREATE TABLE "{}" AS FROM given'.format(TABLE.replace('"', '""')))
        return database.execute(to_sql(model, TABLE, dialect="duckdb", **options)).df()


def _on_server(dialect, model, X, types, options):
    """Load a frame into a temporary table of the server on a socket, and score it there."""
    with closing(connect(dialect)) as database, closing(database.cursor()) as cursor:
        load(cursor, dialect, X.assign(row_number=range(len(X))), types)  # a server may reorder
        cursor.execute(to_sql(model, TABLE, dialect=dialect, keep=["row_number"], **options))
        found = pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description])
        return found.sort_values("row_number", ignore_index=True).drop(columns="row_number")


def connect(dialect):
    if dialect == "postgres":
        return psycopg.connect(host=SOCKETS, user="gecpgm", dbname="postgres")
    return pymysql.connect(unix_socket=f"{SOCKETS}/mysql.sock", user="root", database="gecpgm")


def load(cursor, dialect, X, types=None):
    quote = '"' if dialect == "postgres" else "`"
    names = [quote + name.replace(quote, 2 * quote) + quote for name in (TABLE, *X)]
    usual = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE PRECISION", "O": "TEXT"}
    usual["M"] = "TIMESTAMP" if dialect == "postgres" else "DATETIME(6)"
    kinds = [(types or {}).get(name) or usual[X[name].dtype.kind] for name in X]
    cursor.execute(
        f"CREATE TEMPORARY TABLE {names[0]} ({', '.join(map(' '.join, zip(names[1:], kinds)))})"
    )
    rows = X.astype(object).where(X.notna(), None).to_numpy().tolist()
    cursor.executemany(f"INSERT INTO {names[0]} VALUES ({', '.join(['%s'] * X.shape[1])})", rows)


def in_postgres(model, X, types=None, **options):
    return _on_server("postgres", model, X, types, options)


def in_mysql(model, X, types=None, **options):
    return _on_server("mysql", model, X, types, options)


SERVERS = (in_postgres, in_mysql) if SOCKETS else ()
DATABASES = (in_sqlite, in_duckdb, *SERVERS)


def expected_in_sql(model, X):
    """`predict_proba`, with NaN in the rows for which `AutoGECClassifier` imputes a term."""
    expected, additive = model.predict_proba(X), model.additive_model_
    if isinstance(model, AutoGECClassifier):
        for j in additive.polynomial.features(additive.functions):
            column, levels = X.iloc[:, j], model.schema_.levels[j]
            if model.distributions_.missing[j] == 0 and levels != ():
                expected[column.isna() if levels is None else ~column.isin(levels)] = np.nan
    return expected


def in_onnx(model, X, output="probabilities"):
    onnx.checker.check_model(graph := to_onnx(model))
    session, given = onnxruntime.InferenceSession(graph.SerializeToString()), {}
    for each in session.get_inputs():
        column = X[each.name]
        if each.type == "tensor(string)":
            given[each.name] = column.astype(object).fillna("").to_numpy(object)
        elif column.dtype.kind == "M":
            given[each.name] = ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            given[each.name] = column.to_numpy(float, na_value=np.nan)
    return session.run([output], given)[0]
