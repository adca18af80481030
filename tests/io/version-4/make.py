"""How the files here, and `observed.json`, were made. It overwrites nothing: see README.md."""

import json
import runpy
from pathlib import Path

from gecpgm import AutoGECClassifier as Auto
from gecpgm import load, save
from gecpgm.estimators.decisions import Decision
from tests.io.test_version_1 import differences
from tests.io.test_version_4 import DATA, observe

HERE = Path(__file__).parent
VERSION_3 = runpy.run_path(str(HERE.parent / "version-3" / "make.py"))
EARLIER = VERSION_3["EARLIER"]
MODELS = VERSION_3["MODELS"] | {
    "auto-primitives": ("sales", Auto()),
    "auto-offset": ("sales", Auto()),
    "auto-recalibrated": ("sales", Auto()),
}


def main():
    lines = []
    with (HERE / "observed.json").open("x", encoding="utf-8") as file:
        for name, (data, model) in sorted(MODELS.items()):
            X, y, asked = DATA[data]()
            if hasattr(model, "fit") and not name.startswith("unfitted"):
                model.fit(X, y, **({"offset": "score"} if name == "auto-offset" else {}))
            if name == "auto-recalibrated":
                model = model.recalibrated(X[::3], y[::3])
            if name == "auto-decision":
                model.decision_ = Decision(0, 0.2)  # as `gecpgm fit --threshold` stores it
            save(model, HERE / f"{name}.gec")
            observed = EARLIER["promised"](observe(model, X, y, asked))
            loaded = observe(load(HERE / f"{name}.gec"), X, y, asked)
            assert not (changes := list(differences(loaded, observed))), (name, changes)
            rounded = json.loads(
                json.dumps(observed), parse_float=lambda x: float(f"{float(x):.12g}")
            )
            lines.append(f'"{name}": {json.dumps({"data": data, "observed": rounded})}')
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
