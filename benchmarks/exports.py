"""How closely SQL and ONNX reproduce `predict_proba` on the everyday tables."""

import numpy as np

from benchmarks import protocol
from benchmarks.measuring import data_file, main, show
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.export import to_sql
from tests.export.engines import in_duckdb, in_onnx, in_sqlite


def agreement(arguments):
    """Fit on up to 1,000 rows; score 200 others, half of them with a tenth of their cells blank."""
    rows = []
    for name, (X, y) in protocol.read_tables(data_file(arguments.data, "everyday")).items():
        train, test = protocol.split(y, 1000, 0, 200)
        blank = np.random.default_rng(0).random((len(test), X.shape[1])) < 0.1
        new = X.iloc[test].convert_dtypes().mask(blank & (np.arange(len(test)) % 2 == 0)[:, None])
        for kind in (AutoGECClassifier, GECClassifier):
            model = kind().fit(X.iloc[train], y.iloc[train])
            row, expected = {"table": name, "model": kind.__name__}, model.predict_proba(new)
            for engine in (in_sqlite, in_duckdb, in_onnx):
                row[engine.__name__] = np.abs(np.asarray(engine(model, new)) - expected).max()
            rows.append(row | {"kB of SQL": len(to_sql(model, "t", dialect="sqlite")) // 1000})
    show("The largest difference in a probability", rows)


if __name__ == "__main__":
    main(__doc__, [agreement])
