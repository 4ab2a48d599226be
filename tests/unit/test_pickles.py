"""Pickles are told by their content, in whatever wrapping, and never loaded."""

import asyncio
import gzip
import io
import json
import os
import pickle
import struct
import tarfile
import zipfile

import joblib
import numpy
import pytest
import zstandard

from cellwright.core.artifacts.pickle_check import warning_for


class Runs:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def saved(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def zipped(file, **members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def tarred(file, content):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, member in (("notes", b"x" * 100_000), ("model", content)):
            info = tarfile.TarInfo(name)
            info.size = len(member)
            archive.addfile(info, io.BytesIO(member))


def by_joblib(value, compress):
    return saved(lambda file: joblib.dump(value, file, compress=compress))


def like_torch(value):
    """The layout of torch.save: a zip with a pickle of protocol 2 beside the raw tensors."""
    return saved(zipped, **{"m/data/0": bytes(99), "m/data.pkl": pickle.dumps(value, 2)})


WRAPPINGS = {
    **{f"protocol {n}": lambda value, n=n: pickle.dumps(value, n) for n in (0, 1, 5)},
    **{
        f"joblib {how}": lambda value, how=how: by_joblib([value, numpy.arange(9)], how)
        for how in (0, "zlib", "gzip", "bz2", "lzma", "xz", "lz4")
    },
    "after much text": lambda value: pickle.dumps(["x" * 200_000, value]),
    "zstd": lambda value: zstandard.compress(pickle.dumps(value)),
    "torch": like_torch,
    "torch in a tar.gz": lambda value: saved(tarred, like_torch(value)),
    "npz": lambda value: saved(numpy.savez_compressed, a=numpy.array([value])),
}
HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).ljust(0x280)
INNOCENT = {
    "empty": b"",
    "opcodes as a table": b"country,value\nUS,1\n",
    "opcodes as a list": b"city\nParis\nRome\n",
    "opcodes as prose": b"N. America\n",
    "zlib's mark": b"x^2 + y^2\n",
    "a pickle's mark on safetensors": struct.pack("<Q", 0x280) + HEADER.encode() + bytes(4),
    "csv.gz": gzip.compress(b"a,b\n1,2\n"),
    "npz of numbers": saved(numpy.savez, a=numpy.arange(9)),
}


def warning(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    return asyncio.run(warning_for(tmp_path / "table.csv", content[: 64 << 10]))


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_pickle_is_found_and_scanned_without_being_loaded(tmp_path, wrapping):
    said = warning(tmp_path, WRAPPINGS[wrapping](Runs(tmp_path / "ran")))
    assert "dangerous imports: posix.mkdir" in said
    assert not (tmp_path / "ran").exists()


def test_a_clean_scan_is_no_clean_bill(tmp_path):
    assert "can run any code" in warning(tmp_path, pickle.dumps({"a": [1]}, 0))
    assert "could not read it all" in warning(tmp_path, by_joblib(numpy.arange(99), 0))
    assert "could not be searched" in warning(tmp_path, like_torch(1)[:-30])


@pytest.mark.parametrize("name", INNOCENT)
def test_what_only_looks_like_one_is_left_alone(tmp_path, name):
    assert warning(tmp_path, INNOCENT[name]) is None
