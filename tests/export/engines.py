"""Running an exported model, as a user would."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd

from gecpgm.export import to_onnx, to_sql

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
