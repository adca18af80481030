"""An earlier commit of gecpgm as a peer, in a process of its own. It needs a git checkout."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache, partial

from joblib.externals.loky import ProcessPoolExecutor

from benchmarks import protocol

COMMIT = "3bc167b"


@cache
def _process(commit):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(["git", "archive", "--format=zip", commit, "gecpgm"])
    with open(path := os.path.join(folder, "release.zip"), "wb") as file:
        file.write(archive)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    return ProcessPoolExecutor(1, initializer=_prefer, initargs=(path,), env=threads)


def _prefer(path):
    import sys

    sys.path.insert(0, path)
    import gecpgm

    assert gecpgm.__file__.startswith(path)


def call(commit, function, *arguments):
    return _process(commit).submit(function, *arguments).result()


def auto():
    from gecpgm import AutoGECClassifier

    return AutoGECClassifier()


run = partial(protocol.run, {"release": auto})
