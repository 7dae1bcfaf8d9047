"""A table as people really save it gives the same numbers as a clean one, or a message with the place and the cause."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from timlet import TimletError, datasets

CLEAN = """kind,length,town,mass
fir,1.5,Århus,3750
oak,-2.25,Bern,950
fir,NA,Bern,4100
ash,0.5,,1200
oak,3,Århus,2000
"""
X = [[1.5, 0, 1, 3750], [-2.25, 1, 0, 950], [1, 1, 0, 4100], [0.5, 0, 0, 1200], [3, 0, 1, 2000]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def lines_changed(change, text=CLEAN):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "rows that end in a semicolon": lines_changed(lambda line: f"{line};"),
    "tabs, and a semicolon after the data": (HEADER + "\n" + lines_changed(lambda line: f"{line} ; ", BODY)).replace(
        ",", "\t"
    ),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "points between thousands": re.sub(r"(\d)(\d{3})\n", r"\1.\2\n", EUROPEAN),
    "commas between thousands": re.sub(r"(\d)(\d{3})\n", r'"\1,\2"\n', CLEAN),
    "spaces between thousands": re.sub(r"(\d)(\d{3})\n", "\\1\N{NARROW NO-BREAK SPACE}\\2\n", EUROPEAN),
    "a currency": re.sub(r",(\d+)\n", r",$\1\n", CLEAN),
    "a typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponents": CLEAN.replace("3750", "3.75E+03"),
    "many leading zeros": CLEAN.replace("950", "0" * 20 + "950.0"),
    "many zeros after the point": CLEAN.replace("3750", "0." + "0" * 16 + "375e20"),
    "an exponent among decimal commas": EUROPEAN.replace("3750", "3.750E+03"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("Å", "A\N{COMBINING RING ABOVE}", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "rows of separators": CLEAN.replace("950\n", '950\n,,,\n"","","",""\n') + ",,,,,,\n",
    "a row of totals": CLEAN + "Total:,2.75,,12000\n",
    "full-width digits": CLEAN.replace("950", "\uff19\uff15\uff10"),
    "a decimal comma in one column": CLEAN.replace("950", '"950,0"'),
    "a title": "Trees of the park\n\n" + CLEAN,
    "a title with a comma": "Trees, as counted\nin May\n" + CLEAN,
    "a padded title": "Trees;;;\nExported;1 May;;\n;;;\n" + EUROPEAN,
    "comments above": "# counted by hand, twice, in May, 2024\n" + CLEAN,
    "a line that names the separator": "sep=;\n" + EUROPEAN,
    "NumPy's header": "# " + CLEAN,
    "everything quoted": lines_changed(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces around cells": CLEAN.replace(",", " , "),
    "aligned with spaces": lines_changed(lambda line: "".join(f"{cell or 'NA':>8}" for cell in line.split(","))),
    "a separator after each line": lines_changed(lambda line: line + ","),
    "a separator after each row": f"{HEADER}\n" + lines_changed(lambda line: line + ",", BODY),
    "a separator after the header": f"{HEADER},\n{BODY}",
    "a header in capitals": f"{HEADER.upper()}\n{BODY}",
    "a word in another case": CLEAN.replace("fir,NA,Bern", "fir,NA,bern").replace("oak,3", "oak.,3"),
    "other words for missing": CLEAN.replace("NA", "?").replace(",,", ",n/a,"),
    "pandas' index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "R's row names": f"{HEADER}\n" + "".join(f'"{n}",{line}\n' for n, line in enumerate(BODY.splitlines())),
    "an id": "".join(f"{n * 7 or 'tree_id'},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


def load(content, **options):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return datasets.load("t.csv", **options)


def assert_is_the_clean_table(data):
    assert np.asarray(data.train.x).tolist() == X
    assert (data.classes, data.train.y.tolist()) == (("ash", "fir", "oak"), [1, 2, 1, 0, 2])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_table(form):
    assert_is_the_clean_table(load(FORMS[form], label="kind"))


@pytest.mark.parametrize("text", [BODY, "Trees\n" + BODY, EUROPEAN.split("\n", 1)[1], BODY.replace("\n", ",\n"), CLEAN])
@pytest.mark.parametrize("label", [0, "0", -4])
def test_a_label_by_position(text, label):
    assert_is_the_clean_table(load(text, label=label))


def test_a_data_frame_reads_as_its_file():
    load(CLEAN)
    for frame in (pd.read_csv("t.csv"), pd.read_csv("t.csv").convert_dtypes()):
        assert_is_the_clean_table(datasets.load(frame, label="kind"))


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("a,x,p\nb,x,q\na,y,q\nb,y,p\n", {}, 4),
        ("cap,stem,eat\nb,x,q\na,y,q\nb,y,p\n", {}, 3),
        ("0,1,2\n0.5,7,1\n1.5,8,0\n", {}, 2),
        ("0,1,2\n1,1,0\n2,0,1\n", {}, 3),
        ("400,450,label\n0.5,7,a\n1.5,8,b\n", {}, 2),
        ("400,450,500\n0.5,7,1\n1.5,8,0\n", {"header": True}, 2),
        ("x,,,,a\nx,1,2,3,b\ny,4,5,6,a\ny,7,8,9,b\n", {}, 4),
    ],
)
def test_a_header_is_told_from_a_first_row(text, options, rows):
    assert len(load(text, label=-1, **options).train) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",950", ""), "line 3 has 3 cells, but the table has 4 columns"),
        (CLEAN.replace(",950", ",950,1"), "line 3 has 5 cells, but the table has 4 columns"),
        (CLEAN.replace(",3750", ",3750,1"), "line 2 has 5 cells"),
        (CLEAN[:-9], "line 6 has 3 cells"),
        (CLEAN.replace("Bern,4100", '"Bern, BE",4100').replace(",2000", ""), "line 6 has 3 cells"),
        ("Title\n\n" + CLEAN.replace("\n", "\n\n").replace("950", "9S0"), "line 7, column mass: '9S0' is not a number"),
        (CLEAN.replace("Bern,950", '"Be\nrn",950').replace("1200", "x"), "line 6, column mass: 'x' is not a number"),
        (CLEAN.replace("0.5", "inf"), "line 5, column length: inf is not a finite float32"),
        (CLEAN.replace("0.5", "1e99"), r"line 5, column length: 1e\+99 is not a finite float32"),
        (CLEAN.replace("0.5", '"0,5"'), "line ., column length: '.*' is not a number with the decimal mark"),
        ('kind,mass\na,"3,750"\nb,950\n', "line 2, column mass: '3,750' could hold a decimal mark .* decimal="),
        ("kind;mass\na;3.750\nb;950\n", "line 2, column mass: '3.750' could hold a decimal mark"),
        (CLEAN.replace("Bern", '"Bern'), "line 3: a quotation mark is not closed"),
        (CLEAN + CLEAN, "line 7, column length: 'length' is not a number"),
        (CLEAN.replace("town", "mass"), "two columns are called 'mass'"),
        (CLEAN.replace("kind", "kinds"), "it has no column 'kind'; did you mean 'kinds'"),
        (re.sub("(fir|oak|ash)", "", CLEAN), "the label column kind is empty"),
        (CLEAN.replace("oak", "o\0k"), "line 3 holds a zero byte"),
        (HEADER, "it has a header, but no rows"),
        ("\n\n", "it is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "the gzip data is cut short"),
    ],
)
def test_a_bad_table_is_named_with_its_line(text, message):
    with pytest.raises(TimletError, match=f"^t.csv: {message}"):
        load(text, label="kind")


def test_options_settle_what_is_ambiguous():
    text = "kind;mass;doors\na;3.750;2\nb;950;5more\nb;1;2\n"
    for mark, mass in ((",", 3750), (".", 3.75)):
        assert np.asarray(load(text, label=0, decimal=mark, text="doors").train.x)[0].tolist() == [mass, 1, 0]


@pytest.mark.parametrize(("cell", "message"), [("x,1", ", column a: 'x'"), ("1", " has 1 cell"), ("1,1,1", " has 3")])
def test_a_fault_at_the_start_of_one_of_pandas_chunks_is_found(cell, message):
    with pytest.raises(TimletError, match=f"line 262146{message}"):
        load("a,label\n" + "1.5,0\n" * (1 << 18) + cell + "\n" + "2,1\n" * 20_000)


def test_a_table_that_is_large_enough_to_be_read_in_parts():
    rows = "".join(f"{n % 7}.25,{'ab'[n % 2]},{n % 5 or ''}\r\n" for n in range(70)) * 9000
    x, y = load(f"x,label,gaps\r\n{rows}").train
    assert np.array_equal(np.asarray(x)[:, 0], np.arange(630_000) % 7 + 0.25)
    assert np.array_equal(y, np.arange(630_000) % 2)
    with pytest.raises(TimletError, match="line 630002 has 2 cells"):
        load(f"x,label,gaps\r\n{rows}1,a\r\n1,a,1\r\n")


def test_a_small_file_that_unpacks_hugely_is_refused():
    with pytest.raises(TimletError, match="more than 128 MiB of text"):
        load(gzip.compress(b"0" * (1 << 20)) * 200)


@pytest.mark.parametrize("seed", range(25))
def test_what_pythons_csv_module_writes_reads_back(seed):
    random = np.random.default_rng(seed)
    rows, separator, mark = (
        int(random.integers(6, 400)),
        str(random.choice(list(",;\t"))),
        str(random.choice([".", ","])),
    )
    numbers = (random.standard_normal((rows, 3)) * 10.0 ** random.integers(-3, 6, 3)).astype(np.float32)
    words = np.array(['a "b"', "c, d", "e;f"])
    labels = random.permutation(rows) % 3
    with Path("t.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=int(random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])))
        writer.writerows([["p", "q", "r", "name"]] * (seed % 2))
        writer.writerows(
            [*(str(n).replace(".", mark) for n in row), words[y]] for row, y in zip(numbers, labels, strict=True)
        )
    data = datasets.load("t.csv", label=-1)
    assert np.asarray(data.train.x).tobytes() == numbers.tobytes()
    assert (data.classes, data.train.y.tolist()) == (tuple(words), labels.tolist())


def test_damage_gives_only_our_error():
    random, refused = np.random.default_rng(0), 0
    for _ in range(400):
        content = bytearray(str(random.choice([CLEAN, EUROPEAN, BODY])).encode())
        for _ in range(random.integers(1, 5)):
            start = random.integers(len(content))
            content[start : start + random.choice([0, 1, 30])] = [random.choice(list(b',;\t"\n\r# .-\xff1e'))]
        try:
            assert np.isfinite(np.asarray(load(bytes(content), label=0).train.x)).all()
        except TimletError:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("first", [2, 200])
def test_plus_and_minus_are_two_classes(first):
    data = load("mass,label\n" + "1.5,-\n" * first + "-,+\n3.5,+\n7,?\n")
    assert [data.classes[y] for y in data.train.y] == ["-"] * first + ["+", "+"]
    assert np.asarray(data.train.x)[-2:].tolist() == [[1.5], [3.5]]
    assert len(load("mass,label\n1,a\n2,-\n3,b\n").train) == 2


def test_numbers_aligned_with_spaces_before_a_tab():
    x, y = load('18.0   8   307.\t"old car"\n15.5   6   350.\t"new car"\n9.0    4   98.0\t"old car"\n', label=0).train
    assert (np.asarray(x).tolist(), y.tolist()) == ([[8, 307, 0, 1], [6, 350, 1, 0], [4, 98, 0, 1]], [18, 15.5, 9])
