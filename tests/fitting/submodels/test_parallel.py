import operator
import os
import subprocess
import sys
import time

import joblib
import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gecpgm import AutoGECClassifier, GECClassifier, load
from gecpgm.cli import main
from gecpgm.datasets import make_markov_classification
from gecpgm.fitting import resources
from tests.examples import mixed

CHAIN = nx.path_graph(300)


@pytest.fixture(scope="module")
def problem():
    X, y = make_markov_classification(1500, CHAIN, random_state=0)
    return X, y, GECClassifier(CHAIN, basis="quadratic").fit(X, y).coef_


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as connected,
    ):
        yield connected


@pytest.mark.slow
def test_threads_give_the_same_bits(problem):
    X, y, expected = problem
    assert_array_equal(GECClassifier(CHAIN, basis="quadratic", n_jobs=2).fit(X, y).coef_, expected)
    X, y = mixed(400)
    assert_array_equal(*(AutoGECClassifier(n_jobs=n).fit(X, y).predict_proba(X) for n in (None, 2)))


def tasks_sent_by(model, X, y):
    """Fit a model, and return the tasks that it hands to joblib's backend."""
    sent = []

    class Recording(joblib.parallel.ThreadingBackend):
        def submit(self, batch, callback=None):
            sent.extend(arguments[-1] for _, arguments, _ in batch.items)
            return super().submit(batch, callback)

    with joblib.parallel_config(backend=Recording(), n_jobs=2):
        model.fit(X, y)
    return sent


def test_a_task_carries_only_its_own_columns(problem):
    sent = tasks_sent_by(GECClassifier(CHAIN), *problem[:2])
    assert len(sent) > 2 and all(len(task.functions) <= len(task.terms) + 1 for task in sent)


@pytest.mark.slow
def test_a_cluster_gives_the_same_model_and_both_workers_work(problem, client):
    X, y, expected = problem
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        model = GECClassifier(CHAIN, basis="quadratic").fit(X, y)
    assert_array_equal(model.coef_, expected)
    assert len({task["worker"] for task in stream.data}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["dask", "loky", "multiprocessing"])
@pytest.mark.parametrize(
    "model",
    [AutoGECClassifier(), GECClassifier(basis="smooth", refine="cv")],
    ids=["auto", "smooth"],
)
def test_other_processes_do_the_work_and_give_the_same_bits(model, backend, client):
    X, y = mixed()  # on these rows Auto goes on to its dense candidates
    assert tasks_sent_by(clone(model), X, y)
    expected = clone(model).set_params(n_jobs=1).fit(X, y).predict_proba(X)
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert_array_equal(clone(model).fit(X, y).predict_proba(X), expected)
        processes = set(resources.each_task(operator.call, [os.getpid] * 4, n_jobs=None))
    assert os.getpid() not in processes
    if backend == "dask":
        assert processes <= set(client.run(os.getpid).values())


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [[], ["--jobs", "2"]])
def test_evaluate_gives_the_same_scores_on_a_cluster(client, tmp_path, jobs):
    X, y = mixed(80)
    X.join(y).to_csv(tmp_path / "t.csv", index=False)
    command = [
        "evaluate",
        str(tmp_path / "t.csv"),
        "-t",
        "outcome",
        "--folds",
        "2",
        "--interactions",
        "0",
        *jobs,
    ]
    here = CliRunner().invoke(main, command)
    with get_task_stream(client) as stream:
        there = CliRunner().invoke(main, [*command, "--scheduler", client.scheduler.address])
    assert there.exit_code == 0 and stream.data and there.stdout == here.stdout


@pytest.mark.slow
def test_the_shell_can_use_a_cluster(client, tmp_path):
    X, y = mixed()
    X.join(y).to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "-t", "outcome", "-o"]
    assert CliRunner().invoke(main, [*command, str(tmp_path / "here")]).exit_code == 0
    with get_task_stream(client) as stream:
        result = CliRunner().invoke(
            main, [*command, str(tmp_path / "there"), "--scheduler", client.scheduler.address]
        )
    assert result.exit_code == 0 and stream.data
    assert_array_equal(*(load(tmp_path / name).predict_proba(X) for name in ("here", "there")))


@pytest.mark.slow
def test_a_fit_survives_the_loss_of_a_worker(problem, client, tmp_path):
    X, y, expected = problem
    marker = str(tmp_path / "died")

    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                try:
                    os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                except FileExistsError:
                    return
                time.sleep(0.5)  # so that more work is waiting on it
                os._exit(1)

    client.register_plugin(DieOnce())
    with joblib.parallel_config(backend="dask"):
        model = GECClassifier(CHAIN, basis="quadratic").fit(X, y)
    assert os.path.exists(marker)
    assert_array_equal(model.coef_, expected)


SEEDED = """
import networkx as nx, numpy as np
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.structure import junction_tree, kikuchi
from tests.examples import mixed, numbers
X, y = numbers(60, ["north", "east", "south", "west"])
square = nx.cycle_graph(X.columns)
print(junction_tree(square), kikuchi([set(edge) for edge in square.edges]))
print(GECClassifier(square).fit(X, y).predict_proba(X).tolist())
print(AutoGECClassifier().fit(*mixed(60)).predict_proba(mixed(5)[0]).tolist())
"""


@pytest.mark.slow
def test_results_do_not_depend_on_the_hash_seed():
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", SEEDED],
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
            stdout=subprocess.PIPE,
        )
        for seed in range(6)
    ]
    outputs = {run.communicate()[0] for run in runs}
    assert len(outputs) == 1 and np.all([run.returncode == 0 for run in runs])
