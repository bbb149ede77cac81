"""Workbooks, arrays, images and frames; limits; writing."""

import errno
import os
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from PIL import Image

from infsup.model.errors import ModelError
from infsup.runtime.files import from_frame, limits, read, write
from infsup.runtime.files.atomic import replacing

M = np.array([[1.234, 0.0, -3.0], [0.0, 0.1, 6e-9]])
GREY = np.array([[0, 10, 255], [3, 200, 7]], np.uint8)
SAVERS = {
    ".npy": lambda path: np.save(path, M),
    ".npz": lambda path: np.savez_compressed(path, M=M),
    ".mat": lambda path: scipy.io.savemat(path, {"M": M}, do_compression=True),
    ".mtx": lambda path: scipy.io.mmwrite(path, M),
    ".xlsx": lambda path: pd.DataFrame(M).to_excel(path),
    ".png": lambda path: Image.fromarray(GREY).save(path),
}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", SAVERS)
def test_each_format_in_upper_case(tmp_path, suffix):
    SAVERS[suffix](tmp_path / f"m{suffix}")
    found = read((tmp_path / f"m{suffix}").rename(tmp_path / f"N{suffix.upper()}"))
    found = found if isinstance(found, np.ndarray) else found.matrix()
    assert found.dtype == float
    assert found.tolist() == (GREY if suffix == ".png" else M).tolist()


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    SAVERS[suffix](path)
    whole = path.read_bytes()
    for damaged in (b"", b"1,2\n3,4\n", whole[: len(whole) * 6 // 10]):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match=path.name):
            read(path)


def test_a_sheet_with_a_title_margins_and_gaps(tmp_path):
    rows = [[None, "Trial 7"], [], [None, "dose", "2020", "ok"], [None, 1.234, 2, True], [], [None, "0,5", None, False]]
    found = read(workbook(tmp_path / "t.xlsx", Data=rows))
    assert (found["dose"].tolist(), found["ok"].tolist()) == ([1.234, 0.5], [True, False])
    with pytest.raises(ModelError, match="row 6, column `2020`: the value is missing"):
        found["2020"]


def test_numbers_that_a_sheet_stores_as_text(tmp_path):
    assert read(workbook(tmp_path / "t.xlsx", Data=[[1.5, "2"], [3, 4]])).tolist() == [[1.5, 2], [3, 4]]
    path = workbook(tmp_path / "t.xlsx", Data=[[0.25, 2.125], ["1,234", 4]])
    with pytest.raises(ModelError, match="row 2, column 1: `1,234` depends on the decimal mark"):
        read(path)
    assert read(path, decimal=",").tolist() == [[0.25, 2.125], [1.234, 4]]


def test_several_sheets(tmp_path):
    path = workbook(tmp_path / "t.xlsx", First=[[1, 2]], Second=[[3], [4]])
    with pytest.raises(ModelError, match='sheet = "First"'):
        read(path)
    with pytest.raises(ModelError, match="`Second`"):
        read(path, sheet="Third")
    assert read(path, sheet="second").tolist() == [3, 4]


def test_sparse_stays_sparse(tmp_path):
    S = sp.csr_array(M)
    sp.save_npz(tmp_path / "s.npz", S)
    scipy.io.mmwrite(tmp_path / "s.mtx", S)
    scipy.io.savemat(tmp_path / "s.mat", {"S": S})
    for found in (read(tmp_path / "s.npz"), read(tmp_path / "s.mtx"), read(tmp_path / "s.mat")["S"]):
        assert isinstance(found, sp.sparray)
        assert found.toarray().tolist() == M.tolist()


def test_sparse_indices_are_checked(tmp_path):
    np.savez(tmp_path / "s.npz", format="csr", shape=(2, 2), data=[1.0], indices=[10**6], indptr=[0, 1, 1])
    with pytest.raises(ModelError, match="indices"):
        read(tmp_path / "s.npz")


def test_matlab_variables(tmp_path):
    variables = {"y": np.ones((3, 1), np.int8), "sigma": 0.5, "mask": np.array([True, False]), "info": {"a": 1}}
    scipy.io.savemat(tmp_path / "m.mat", variables | {"gap": [[1, 2], [np.nan, 4]]})
    found = read(tmp_path / "m.mat")
    assert (found["y"].tolist(), found["sigma"].tolist(), found["mask"].dtype) == ([1, 1, 1], 0.5, bool)
    with pytest.raises(ModelError, match="MATLAB struct"):
        found["info"]
    with pytest.raises(ModelError, match="`gap`, row 2, column 1"):
        found["gap"]
    (tmp_path / "m.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM")
    with pytest.raises(ModelError, match="-v7"):
        read(tmp_path / "m.mat")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was read",)


def test_pickles_are_never_read(tmp_path):
    trap = np.array([Trap()])
    np.save(tmp_path / "p.npy", trap)
    np.savez(tmp_path / "p.npz", trap=trap, fine=M)
    assert read(tmp_path / "p.npz")["fine"].shape == M.shape
    for attempt in (lambda: read(tmp_path / "p.npy"), lambda: read(tmp_path / "p.npz")["trap"]):
        with pytest.raises(ModelError, match="pickles are never read"):
            attempt()
    trap.dump(tmp_path / "q.npy")
    with pytest.raises(ModelError):
        read(tmp_path / "q.npy")


def test_images(tmp_path):
    path, colour = tmp_path / "i.png", np.dstack([GREY, GREY // 2, GREY])
    for image, expected in [
        *((Image.fromarray(GREY).convert(mode), GREY) for mode in ("RGB", "RGBA", "LA", "P")),
        (Image.fromarray(GREY.astype(np.uint16) * 257), GREY * 257.0),
        (Image.fromarray(GREY > 9), GREY > 9),
        (Image.fromarray(colour), colour),
    ]:
        image.save(path)
        assert read(path).tolist() == expected.tolist()
    Image.new("RGBA", (2, 2)).save(path)
    with pytest.raises(ModelError, match="transparent"):
        read(path)


def test_files_that_are_not_there(tmp_path):
    (tmp_path / "blur.csv").write_text("1")
    (tmp_path / "folder.csv").mkdir()
    for name, message in [
        ("Blurr.csv", "did you mean blur.csv"),
        ("folder.csv", "not a plain file"),
        ("a.xls", ".xlsx"),
    ]:
        with pytest.raises(ModelError, match=message):
            read(tmp_path / name)


def test_limits_are_checked_before_reading(tmp_path, monkeypatch):
    (tmp_path / "wide.mtx").write_text("%%MatrixMarket matrix coordinate real general\n9999999999 9999999999 0\n")
    scipy.io.savemat(tmp_path / "big.mat", {"Z": np.zeros((200, 200))}, do_compression=True)
    (tmp_path / "big.csv").write_text("0\n" * 10_000)
    for name in ("big.npz", "big.xlsx"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.npy", bytes(20_000))
    for limit in ("MOST_TEXT_BYTES", "MOST_BINARY_BYTES", "MOST_ENTRIES"):
        monkeypatch.setattr(limits, limit, 10_000)
    for path in tmp_path.iterdir():
        with pytest.raises(ModelError, match="over the limit"):
            read(path)


def test_frames():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, 2], "Int64"),
            "gap": pd.array([1, None], "Int64"),
            "group": pd.Categorical(["a", "b"]),
            "level": pd.Categorical([5, 7]),
            "day": pd.to_datetime(["2020-01-01", "2020-01-02"]),
            "price": [Decimal("1.5"), Decimal(2)],
            "typo": [1.0, "x"],
            3: [True, False],
        },
        index=["p", "q"],
    )
    found = from_frame(frame)
    expected = {"n": [1, 2], "group": ["a", "b"], "level": [5, 7], "price": [1.5, 2], "3": [True, False]}
    assert {name: found[name].tolist() for name in expected} == expected
    assert found["day"].tolist() == ["2020-01-01", "2020-01-02"]
    for name in ("gap", "typo"):
        with pytest.raises(ModelError, match=f"column `{name}`, index q"):
            found[name]
    series = pd.Series([1.0, 2.0])
    assert not np.shares_memory(from_frame(series), series.to_numpy())


@pytest.mark.parametrize("suffix", [".csv", ".NPY"])
@pytest.mark.parametrize("array", [M, M[0], M + 1j / 3, M[0] * 1j, np.arange(12).reshape(3, 4), np.r_[0, 0.5, -np.inf]])
def test_what_is_written_reads_back(tmp_path, suffix, array):
    write(tmp_path / f"a{suffix}", array)
    assert read(tmp_path / f"a{suffix}").tolist() == array.tolist()


def test_what_cannot_be_written(tmp_path):
    for name, array in [("a.csv", np.ones((2, 2, 2))), ("a.xlsx", M), ("absent/a.csv", M), ("a.csv", np.array(["=1"]))]:
        with pytest.raises(ModelError, match="cannot"):
            write(tmp_path / name, array)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), ModelError)]
)
def test_a_failed_write_leaves_the_old_file(tmp_path, fault, seen):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(seen), replacing(path) as file:
        file.write(b"half")
        raise fault
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_links_and_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    write(link, np.ones(1))
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "1.0\n", 0o600)
