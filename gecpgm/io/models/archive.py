"""Model files: a zip of one JSON document and plain arrays. docs/model-format.md describes it."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gecpgm import __version__
from gecpgm.common.types import FilePath
from gecpgm.common.writing import atomic_write
from gecpgm.io.models import version_1, version_2, version_3
from gecpgm.io.models.catalogue import from_records, root_of, to_records
from gecpgm.io.models.records import Invalid, itself
from gecpgm.io.models.values import Decoder, Encoder, Refusal, read_member
from gecpgm.structure.forms import StructureLike

FORMAT = "gecpgm"
VERSION = 4
MAX_BYTES = 2**32  # unpacked; this and the document's limit stop a zip bomb
_DOCUMENT = "model.json"
_MAX_DOCUMENT_BYTES = 2**28

# What brings a record of each format version up to the current one.
_CONVERTERS = {1: version_2.converted, 2: version_2.converted, 3: version_3.converted, 4: itself}
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, ArithmeticError)


def save(model: BaseEstimator | StructureLike, path: FilePath) -> None:
    """Write an estimator or a structure to a file that holds no code.

    A failure or an interrupt leaves any previous file whole.

    Parameters
    ----------
    model : classifier, tagger, learner or structure
        Fitted or not. A foreign object given as `structure` is stored as the structure
        that it gave. A user's own sub-models need the ``skops`` extra. A classifier may be
        inside scikit-learn's ``FixedThresholdClassifier`` or ``TunedThresholdClassifierCV``.
    path : path

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gecpgm import GECClassifier
    >>> model = GECClassifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, pathlib.Path(folder, "model.gec"))
    ...     load(pathlib.Path(folder, "model.gec")).predict([[6]]).tolist()
    ['high']
    """
    records = to_records(root_of(model))
    try:
        from_records(records)
    except Invalid as error:
        raise ValueError(f"This model's file would not open: {error} Fit it again.") from None
    encoder = Encoder()
    root = encoder.encode(records)
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, "root": root}
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > _MAX_DOCUMENT_BYTES:
        raise ValueError("This model's names and categories are too many for a model file.")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for name, member in encoder.members.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as stream:
                if isinstance(member, bytes):
                    stream.write(member)
                else:
                    np.lib.format.write_array(stream, member, version=(1, 0), allow_pickle=False)


def load(path: FilePath, *, trusted: Sequence[str] = (), max_bytes: int = MAX_BYTES) -> Any:
    """Open a file that `save` wrote. Nothing in it is run.

    Parameters
    ----------
    path : path
    trusted : sequence of str
        For a user's own sub-models: types that skops does not vouch for, but you do.
        The error for such a file lists them.
    max_bytes : int
        Refuse a file that unpacks to more.

    Returns
    -------
    The estimator or structure. A model predicts bit for bit as it did.

    Raises
    ------
    ValueError
        If the file is cut short, foreign, too large, or from a newer format version, or if
        one of its records is missing or disagrees with another.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save([("a", 1), (1, 2)], pathlib.Path(folder, "groups.gec"))
    ...     load(pathlib.Path(folder, "groups.gec"))
    [('a', 1), (1, 2)]
    """
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a gecpgm model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                document = _document(archive, max_bytes)
                decoder_type = version_1.Converter if document["version"] == 1 else Decoder
                decoder = decoder_type(archive, trusted, _CONVERTERS[document["version"]])
                return from_records(decoder.decode(document["root"]))
        except Refusal as error:
            raise ValueError(f"{path} {error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError):
            raise ValueError(f"{path} is damaged or cut short.") from None
        except _FAULTS as error:
            raise ValueError(f"{path} is damaged: {error}") from None


def _document(archive: zipfile.ZipFile, max_bytes: int) -> dict[str, Any]:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if sum(sizes.values()) > max_bytes or sizes.get(_DOCUMENT, 0) > _MAX_DOCUMENT_BYTES:
        raise Refusal(
            f"is too large: it unpacks to {sum(sizes.values()):,} bytes. The limits are "
            f"{max_bytes:,} in all (max_bytes) and {_MAX_DOCUMENT_BYTES:,} of JSON."
        )
    document = json.loads(read_member(archive, _DOCUMENT)) if _DOCUMENT in sizes else None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Refusal("is not a gecpgm model file.")
    if document["version"] > VERSION:
        raise Refusal(
            f"has format version {document['version']}, which is newer than this gecpgm reads "
            f"({VERSION}). Upgrade gecpgm."
        )
    return document
