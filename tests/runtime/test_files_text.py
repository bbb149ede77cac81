"""Text files as programs and people save them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from infsup.model.errors import ModelError
from infsup.model.table import Table
from infsup.runtime.files import read

NUMBERS = [[1.5, -2.0], [0.25, 4000.0], [3.0, 0.006]]


@pytest.fixture
def load(tmp_path):
    def loaded(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read(tmp_path / name, **options)

    return loaded


def values(found):
    return (found.matrix() if isinstance(found, Table) else found).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n0.25,4000\n3,6e-3",
        "\ufeffa,b\r\n1.5,-2\r\n0.25,4000\r\n3,0.006\r\n",
        "a,b\r1.5,-2\r0.25,4000\r3,0.006\r",
        "a;b\n1,5;-2\n0,25;4000\n3;6,0E-03\n",
        "a;b\n1,5;-2\n0,25;4.000\n3;0,006\n",
        "a;b\n1,5;\u22122\n25%;4\u00a0000,0\n3;0,006\n",
        "sep=;\na;b\n1.5;-2\n0.25;4000\n3;0.006\n",
        "a\tb\n1,5\t-2\n0,25\t4000\n3\t0,006\n",
        "a|b\n1.5|-2\n.25|+4000\n3.|0.006\n",
        "   a      b\n  1.5    -2\n 0.25 \t4000\n  3  0.006\n",
        "a b\n1,5 -2,0\n0,25 4000,0\n3,0 0,006\n",
        "a , b\n1.5 , -2\n0.25 ,\t4000\n3 , 0.006\n",
        '"a","b"\n"1.5","-2"\n"0.25","4,000"\n"3","0.006"\n',
        'a,b\n"1,5",-2\n"0,25",4000\n3,"0,006"\n',
        "Trial 7\n\na,b\n1.5,-2\n\n0.25,4000\n,\n  \n3,0.006\n,\n",
        "Trial 7,\nDate:,2024-01-05\n,\na,b\n1.5,-2\n0.25,4000\n3,0.006\n",
        "Trial seven, second day\na,b\n1.5,-2\n0.25,4000\n3,0.006\n",
        "Samples,3\n\na,b\n1.5,-2\n0.25,4000\n3,0.006\n",
        "Results, 2020\na;b\n1,5;-2\n0,25;4000\n3;0,006\n",
        '"Best" results of the year\na b\n1.5 -2\n0.25 4000\n3 0.006\n',
        "# made by hand, in May\na,b\n1.5,-2\n# 9,9\n0.25,4000\n3,0.006\n",
        "# a b\n1.5 -2\n0.25 4000\n3 0.006\n",
        "a,b,\n1.5,-2,\n0.25,4000,\n3,0.006,\n",
        "a,b\n1.5,-2,\n0.25,4000,\n3,0.006,\n",
        "a,b,\n1.5,-2\n0.25,4000\n3,0.006\n",
        ",,,\n,Title,,\n,a,b,\n,1.5,-2,\n,0.25,4000,\n,3,0.006,\n",
        ",a,b\n0,1.5,-2\n1,0.25,4000\n2,3,0.006\n",
        "Unnamed: 0,a,b\n0,1.5,-2\n1,0.25,4000\n2,3,0.006\n",
        '"","a","b"\n"x, y",1.5,-2\n"z",0.25,4000\n"w",3,0.006\n',
        '"";"a";"b"\n"1";1,5;-2\n"2";0,25;4000\n"3";3;0,006\n',
        '"a" "b"\n"1" 1.5 -2\n"2" 0.25 4000\n"3" 3 0.006\n',
    ],
)
def test_one_table_in_many_spellings(load, text):
    found = load(text)
    assert (list(found), values(found)) == (["a", "b"], NUMBERS)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,4000\n3,0.006\n",
        "Blur matrix\n1.5,-2\n0.25,4000\n3,0.006\n",
        "Blur matrix;\n;\n1,5;-2\n0,25;4000\n3;0,006\n",
        "% from MATLAB 2020\n   1.5000000e+00  -2.0000000e+00\n   2.5e-01   4.0e+03\n   3.0e+00   6.0e-03\n",
        ",1.5,-2,\n,0.25,4000,\n,3,0.006,\n",
        ",0,1\n0,1.5,-2\n1,0.25,4000\n2,3,0.006\n",
        "Title,,\n,0,1\n0,1.5,-2\n1,0.25,4000\n2,3,0.006\n",
        '"1","2"\n1.5,-2\n0.25,4000\n3,0.006\n',
    ],
)
def test_one_matrix_in_many_spellings(load, text):
    assert values(load(text, "T.CSV")) == NUMBERS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5\n2\n", [1.5, 2]),
        ("1.5,2\n", [1.5, 2]),
        ("7", [7]),
        ("0,1,2\n", [0, 1, 2]),
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("1 0\n0 1\n", [[1, 0], [0, 1]]),
        ("0,1,2\n1,0,1\n2,1,0\n", [[0, 1, 2], [1, 0, 1], [2, 1, 0]]),
        ("0\n0.5\n1.0\n", [0, 0.5, 1]),
        ("0\n3\n1\n", [0, 3, 1]),
        ("1,5\n-0,25\n3\n", [1.5, -0.25, 3]),
        ("y\n1,5\n2\n", [1.5, 2]),
        ("y\n1,5E-03\n2,05\n", [0.0015, 2.05]),
        ("Photon counts\ny\n1\n2\n", [1, 2]),
        ("Counts in 2020\n1\n2\n", [1, 2]),
        ("12 500\n900\n", [12500, 900]),
        ('"x"\n"1" 0.5\n"2" 0.7\n', [0.5, 0.7]),
        ('Report\n""\ny\n1\n2\n', [1, 2]),
        ('1.5,"4,000"\n2,300\n', [[1.5, 4000], [2, 300]]),
        ('"1,5"\n2\n', [1.5, 2]),
        (",0\n0,1.5\n1,2.5\n", [1.5, 2.5]),
        ("TRUE\nFALSE\n", [True, False]),
        ("inf,-Inf\n", [np.inf, -np.inf]),
        (" (1e+00+2.5j)\n3-4i\n-2j\n5\n", [1 + 2.5j, 3 - 4j, -2j, 5]),
    ],
)
def test_small_files(load, text, expected):
    assert values(load(text)) == expected


@pytest.mark.parametrize(
    ("text", "option", "answers"),
    [
        (
            "0,1\n0.5,1.5\n",
            "header = true",
            [({"header": True}, [[0.5, 1.5]]), ({"header": False}, [[0, 1], [0.5, 1.5]])],
        ),
        ("0\n0.5\n-1.0\n", "header = true", [({"header": True}, [0.5, -1]), ({"header": False}, [0, 0.5, -1])]),
        ("2019,2020,2021\n5,3,4\n", "header = true", [({"header": True}, [[5, 3, 4]])]),
        ("1,x,3\n4,5,6\n7,8,9\n", "header = true", [({"header": True}, [[4, 5, 6], [7, 8, 9]])]),
        ("1.2x\n3\n4\n", "header = true", [({"header": True}, [3, 4])]),
        ("y\n1,5\n2,5\n", "decimal", [({"decimal": ","}, [1.5, 2.5]), ({"separator": ","}, [[1, 5], [2, 5]])]),
        ("0,12345\n1,54321\n", "decimal", [({"decimal": ","}, [0.12345, 1.54321])]),
        ("1,234;5\n", "decimal", [({"decimal": ","}, [1.234, 5]), ({"decimal": "."}, [1234, 5])]),
        ("1.234;5\n", "decimal", [({"decimal": ","}, [1234, 5]), ({"decimal": "."}, [1.234, 5])]),
        ('"1,234",5\n', "decimal", [({"decimal": "."}, [1234, 5])]),
        ("a,b\n1,2,3\n2,4,5\n", "index = true", [({"index": True}, [[2, 3], [4, 5]])]),
        (",a\n0.5,2\n0.7,3\n", "index = true", [({"index": True}, [2, 3]), ({"index": False}, [[0.5, 2], [0.7, 3]])]),
        ("a,b\nkg,cm\n1,2\n3,4\n", r"skip = \[2\]", [({"skip": [2]}, [[1, 2], [3, 4]])]),
        ("a,b\n1,2\n3,4\nSource: survey\n", r"skip = \[4\]", [({"skip": np.array([4.0])}, [[1, 2], [3, 4]])]),
        ("a\n1\n".encode("utf-16"), "encoding", [({"encoding": "utf-16"}, [1])]),
    ],
)
def test_doubt_names_the_option_that_settles_it(load, text, option, answers):
    with pytest.raises(ModelError, match=option):
        values(load(text))
    for options, expected in answers:
        assert values(load(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no data"),
        ("\n,,\n", "holds no data"),
        ("a,b\n", "a header and no data"),
        ("1,2\n\n3,\n5,6\n", "t.csv, row 3, column 2: the value is missing"),
        (",1.5\n0.3,2\n0.4,2\n", "row 1, column 1: the value is missing"),
        ("1,,3\n4,,6\n", "row 1, column 2: the value is missing"),
        ("1.5,2\n#N/A,3\n", "row 2, column 1: the value is missing"),
        ("NA,NA\n1.5,3\n", "row 1, column 1: the value is missing"),
        ("1\nnan\n", "row 2, column 1: the value is missing"),
        ('y\n""\n1\n', "row 2, column `y`: the value is missing"),
        ("y\noops\n1\n2\n", "row 2, column `y`: `oops` is not a number"),
        ("a,b\n1,x\n3,4\n5,6\n", "row 2, column `b`: `x` is not a number"),
        ("a,b\n1,2\n3,1_0\n", "row 3, column `b`: `1_0` is not a number"),
        ("a,b\n1,2\n3,\x1b[2J\n", r"`\\x1b\[2J`"),
        ("1,2,3\n4,5\n6,7,8\n", "row 2 has 2 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("a,b,c\n1,2\n3,4\n", "row 1 has 3 names, and the table 2 columns"),
        (",2,3\n4,5,6\n7,8,9\n", "row 1, column 1: the value is missing; .*header = true"),
        ("y\n(1.5)\n(2.5)\n3\n", r"row 2, column `y`: `\(1.5\)` is not a number"),
        ("name,n\nA,1\nB,2\nTotal,3\n", r"row 4 is the total.*\n.*skip = \[4\]"),
        (",n\nA,1\nB,2\nAll,3\n", "row 4 is the total"),
        ('a,b\n1,"x\n3,y\n', "row 2: a quoted cell"),
        ("a,a\n1,2\n", "several columns named `a`"),
    ],
)
def test_faults_are_placed(load, text, message):
    with pytest.raises(ModelError, match=message):
        values(load(text))


def test_a_column_that_is_not_used_may_hold_anything(load):
    found = load('name,dose,note,weight\nA,1,"two\nlines; or 3, 4",NA\nB,2,,70\n')
    assert (found["dose"].tolist(), found["name"].tolist()) == ([1, 2], ["A", "B"])
    with pytest.raises(ModelError, match="row 2, column `weight`"):
        found["weight"]


def test_years_as_names_beside_a_label(load):
    assert load("region,2019,2020\nN,1.5,2.5\nS,3.5,4.5\n")["2020"].tolist() == [2.5, 4.5]


def test_what_lies_far_below_the_head_still_counts(load):
    assert values(load("a;b\n" + "1;2\n" * 500 + "1.234;0,5\n"))[-1] == [1234, 0.5]
    with pytest.raises(ModelError, match="row 501, column 2"):
        load("1.5,2\n" * 500 + "1.5,\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": ";"}, "did you mean `separator`"),
        ({"sheet": "a"}, "no option `sheet` for a .csv"),
        ({"header": 0}, "true or false"),
        ({"skip": -1}, "count of rows"),
        ({"decimal": ";"}, "must be"),
        ({"encoding": "klingon"}, "unknown encoding"),
    ],
)
def test_wrong_options(load, options, message):
    with pytest.raises(ModelError, match=message):
        load("1\n", **options)


@pytest.mark.parametrize("seed", range(150))
def test_frames_as_pandas_saves_them(load, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rng.integers(2, 40), rng.integers(2, 80))) * 10.0 ** rng.integers(-8, 8)
    frame = pd.DataFrame(numbers).add_prefix("x ")
    separator, decimal = [(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (",", ",")][rng.integers(6)]
    header = bool(rng.integers(2))
    index = header and separator != " " and bool(rng.integers(2))
    text = frame.to_csv(sep=separator, decimal=decimal, header=header, index=index, quoting=int(rng.integers(2)))
    assert values(load(["", "Results\n\n"][rng.integers(2)] + text)) == numbers.tolist()


def test_any_text_gives_numbers_or_a_message(load):
    rng = np.random.default_rng(0)
    pieces = [*'0123,,,;;..\n\n\n\n\t "#%-ej(', "NA", "a b", "1.5", "TRUE", "\0", "sep=", "inf", "\u00a0"]
    read_whole = 0
    for _ in range(800):
        try:
            values(load("".join(rng.choice(pieces, rng.integers(25)))))
            read_whole += 1
        except ModelError as error:
            assert error.__cause__ is None, "a fault of the reader, not of the file"
    assert read_whole > 40


def test_a_csv_file_imports_no_heavy_library(tmp_path):
    (tmp_path / "t.csv").write_text("name,x\nA,1.5\n")
    script = """
import pathlib, sys
from infsup.runtime.files import read
read(pathlib.Path(sys.argv[1]))
assert not {"pandas", "openpyxl", "PIL", "scipy.io"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.csv"], check=True)
