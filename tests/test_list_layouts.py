"""Every row of a list is delivered or accounted for, whatever its cells hold."""

import csv
import io
import json
import random
import re
import shutil
import sys
import unicodedata

import numpy as np
import pandas
import pyarrow
import pytest

import gpuloader as gl
from gpuloader.sources.tables.cells import Cells, Dialect
from support.data_sets import field, files, named, notes, touch

PIECES = (
    '"',
    '""',
    "'",
    ",",
    ";",
    "|",
    "\t",
    " ",
    "\n",
    "\r\n",
    "#",
    "{",
    "path",
    "x.jpg",
    "http://h/a.png?w=1",
    "é",
    "猫",
)
CLASSES = "tabby cat", 'the "big" one', "a,b", "c;d", "e\tf", "two\nlines", "érable", "image", "http://h/dog"


@pytest.fixture
def listed(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg")

    def read(*lines, name="list.txt", **options):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return gl.image_list(tmp_path / name, **options)

    return read


def awkward_table(rng, folder):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(6))).strip()

    def path(row):
        odd = rng.choice(["", " ", ",", ";", '"', "'", "é", unicodedata.normalize("NFD", "é"), "|", "#"])
        return rng.choice([f"{folder}/p{odd}{row}.jpg", f"https://host.invalid/{row}.jpg?w=640,2", f"s3://b/{row}"])

    rows = range(rng.randrange(1, 30))
    labels = [unicodedata.normalize(rng.choice(["NFC", "NFD"]), rng.choice(CLASSES)) for _ in rows]
    columns = {"path": list(map(path, rows)), "label": labels, "caption": [f"{text()}x{text()}" for _ in rows]}
    return dict(rng.sample(list(columns.items()), 3))


def ways(table, path, rng):
    separator, quoting = rng.choice(",;\t|"), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([table, *zip(*table.values(), strict=True)])
    yield gl.image_list(path, fields="caption")
    frame = pandas.DataFrame(table)
    frame.to_csv(path, sep=separator, quoting=quoting, index=rng.random() < 0.5)
    yield gl.image_list(path, fields="caption")
    frame.to_json(path, orient="records", lines=rng.random() < 0.7, force_ascii=rng.random() < 0.5)
    yield gl.image_list(path, fields="caption")
    for given in table, frame, pyarrow.table(table):
        yield gl.image_table(given, "path", fields="caption")


@pytest.mark.parametrize("seed", range(4))
def test_awkward_cells_come_back(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(40):
        table = awkward_table(rng, tmp_path)
        for pipeline in ways(table, tmp_path / "list.csv", rng):
            assert pipeline.paths.tolist() == table["path"]
            found = [unicodedata.normalize("NFC", pipeline.classes[label]) for label in pipeline.labels]
            assert found == [unicodedata.normalize("NFC", label) for label in table["label"]]
            assert len(pipeline.classes) == len(set(found))
            assert pipeline._definition.source.fields["caption"][np.arange(len(found))].tolist() == table["caption"]


@pytest.mark.parametrize("captions", [{499: '"open'}, {3: '"open', 700: 'closed"'}, {5: '"Hi" she said'}, {999: '"'}])
@pytest.mark.parametrize("header", [[], ["path\tlabel\tcaption"]])
def test_a_quote_in_a_plain_tsv_is_text(listed, captions, header):
    texts = [captions.get(row, "plain") for row in range(1000)]
    lines = (f"a.jpg\t{row % 7}\t{text}" for row, text in enumerate(texts))
    label, caption = ("label", "caption") if header else ("2", "3")
    pipeline = listed(*header, *lines, label=label, fields=caption)
    assert (field(pipeline, caption), pipeline.labels.tolist()) == (texts, [row % 7 for row in range(1000)])


def test_quotes_that_join_rows_are_refused_until_settled(listed):
    lines = "path,label,caption", 'a.jpg,1,"open', "b.jpg,0,plain", 'c.jpg,1,closed"'
    with pytest.raises(ValueError, match=r"lines 2 to 4.*quotes=True.*quotes=False"):
        listed(*lines)
    assert [listed(*lines, quotes=quotes).cardinality for quotes in (True, False)] == [1, 3]


def test_r_s_escaped_quotes_leave_the_paths_whole(listed):
    pipeline = listed('"path"\t"label"\t"text"', '"a.jpg"\t"elm"\t"a \\"big\\" one"', '"b.jpg"\t"ash"\t"small"')
    assert (files(pipeline), named(pipeline)) == (["a.jpg", "b.jpg"], ["elm", "ash"])


@pytest.mark.parametrize("path", ["https://h.invalid/{}.jpg?w=640", "https://h.invalid/{}", "x/{}.dcm", "id{}"])
@pytest.mark.parametrize("above", [3, 15, 999])
def test_rows_above_a_plain_name_are_no_titles(listed, path, above):
    pipeline = listed(*(f"{path.format(row)},{row % 2}" for row in range(above)), "a.jpg,0")
    assert pipeline.labels.tolist() == [*(row % 2 for row in range(above)), 0]


@pytest.mark.parametrize(
    "top", [["Image list", "photo kind"], ["# path label", "photo target"], ["File Name label"], ["Labels", "path y"]]
)
def test_a_title_with_a_column_s_name_is_no_header(listed, top):
    assert named(listed(*top, "a.jpg tabby cat", "b.jpg red fox")) == ["tabby cat", "red fox"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a A320\nb Boeing 717", {"image": "{1}.jpg"}),
        ("| file | label |\n|---|:--|\n| a.jpg | A320 |\n| b.jpg | Boeing 717 |", {}),
        ("file\tlabel\n1\ta.jpg\tA320\n2\tb.jpg\tBoeing 717", {}),
        ('"file" "label"\n"1" "a.jpg" "A320"\n"2" "b.jpg" "Boeing 717"', {}),
        ("a.jpg,A320\n# from here on, wide, heavy ones\nb.jpg,Boeing 717", {}),
    ],
    ids=["ids", "markdown", "R with tabs", "R", "comment"],
)
def test_lists_as_other_tools_write_them(listed, caplog, text, options):
    pipeline = listed(text, **options)
    assert (files(pipeline), named(pipeline), caplog.text) == (["a.jpg", "b.jpg"], ["A320", "Boeing 717"], "")


def test_headers_of_known_data_sets(listed, tmp_path):
    assert field(listed("2", "Bald Male Young ", "a.jpg -1  1 -1", "b.jpg  1 -1 -1", label="Male")) == [1, -1]
    assert field(listed("image_id class_id super_id path", "1 5 1 a.jpg", "2 6 1 b.jpg")) == [5, 6]
    assert field(listed(",0", "0,a.jpg", "1,b.jpg")) == [None, None]
    shutil.make_archive(tmp_path / "data", "zip", touch(tmp_path / "packed", "images/z.jpg"))
    assert files(listed("z.jpg,1", root=f"zip://images::{tmp_path}/data.zip")) == ["images/z.jpg"]


def test_points_that_may_mark_thousands(listed, caplog):
    lines = "file;label", "a.jpg;1.200", "b.jpg;950"
    assert (field(listed(*lines, decimal=",")), caplog.text) == ([1200, 950], "")
    assert field(listed(*lines, "c.jpg;1 200,5", decimal=",")) == [1200, 950, 1200.5]
    listed(*lines)
    assert 'pass decimal=","' in caplog.text


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        (["a.jpg,1", "b.jpg,2", "Total,3"], "last row"),
        ([f"{row},a.jpg" for row in range(30)], "row numbers"),
        ([f"a photo of tree number {row}\ta.jpg" for row in range(9)], "captions"),
        (["a.jpg,12%", "b.jpg,5%"], "amounts"),
    ],
)
def test_what_is_likely_no_sample_or_no_label_is_mentioned(listed, caplog, lines, told):
    listed(*lines)
    assert told in caplog.text


def test_commas_within_cells_do_not_outvote_tabs(listed, tmp_path):
    touch(tmp_path, "x", "y")
    assert named(listed("x\tTomato, healthy", "y\tCorn, blight")) == ["Tomato, healthy", "Corn, blight"]


def test_what_is_left_out_is_noted(listed, caplog):
    pipeline = listed("Leaves of 2024", "path,label", "a.jpg,ash", "", "\ufeffpath,label", "b.jpg,elm")
    assert (named(pipeline), caplog.text) == (["ash", "elm"], "")
    assert notes(pipeline).left_out == {
        "it repeats the header": ["line 5"],
        "a title above the list": ["line 1, 'Leaves of 2024'"],
    }
    assert listed("x17,5", "a.jpg,1").cardinality == 1
    assert "line 1, 'x17,5', names no image" in caplog.text
    assert listed("x17,5", "a.jpg,1", header=False).cardinality == 2
    assert files(listed("c.jpg,5", "0,1", "a.jpg,1", skip_lines=1, header=True, label="1")) == ["a.jpg"]


@pytest.mark.parametrize("header", ["id,breed", "key,breed", "id_code,grade"])
def test_ids_need_a_template(listed, header):
    key, label = header.split(",")
    with pytest.raises(ValueError, match=rf"lack an extension.*image='{{{key}}}\.jpg'"):
        listed(header, "a,x", "b,y")
    pipeline = listed(header, "a,x", "b,y", image=f"{{{key}}}.jpg", label=label)
    assert (files(pipeline), named(pipeline)) == (["a.jpg", "b.jpg"], ["x", "y"])


def test_templates(listed, tmp_path, caplog):
    touch(tmp_path, "train/ash/007.png", "train/elm/012.png")
    expected = ["train/ash/007.png", "train/elm/012.png"]
    assert files(listed("id,label", "007,ash", "012,elm", image="train/{label}/{id}.png")) == expected
    pipeline = listed("id,label", "7,ash", "12.0,elm", image="train/{label}/{id:03d}.png")
    assert (files(pipeline), named(pipeline), caplog.text) == (expected, ["ash", "elm"], "")
    listed("ash/007.png,0")
    assert "pass image='train/{1}'" in caplog.text


def test_columns_between_spaces(listed):
    assert field(listed("a.jpg 3 640 480", "b.jpg 1 320 200", label="2")) == [3, 1]
    assert named(listed("label path width", "elm a.jpg 3", "ash b.jpg 4")) == ["elm", "ash"]
    assert named(listed("a.jpg Boeing 737", "b.jpg Airbus 320")) == ["Boeing 737", "Airbus 320"]
    assert named(listed('a.jpg "tabby cat"', '"b.jpg" dog')) == ["tabby cat", "dog"]
    assert field(listed("7 a.jpg", "5 b.jpg", separator=" ")) == [7, 5]


@pytest.mark.parametrize(("column", "labels"), [("width", [None] * 2), ("Id", [None] * 2), ("grade", [4, 2])])
def test_a_column_that_is_not_named_as_the_label_is_mentioned(listed, caplog, column, labels):
    lines = f"path,{column}", "a.jpg,4", "b.jpg,2"
    assert (field(listed(*lines, label=column)), field(listed(*lines, label=None))) == ([4, 2], [None] * 2)
    assert caplog.text == ""
    assert field(listed(*lines)) == labels
    assert f"{column!r}" in caplog.text and "label=None" in caplog.text


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["0.5", "5E-01", "+2"], {}, [0.5, 0.5, 2]),
        (["1", "NaN", ""], {}, [1, np.nan, np.nan]),
        (["0,5", "NA", "2"], {}, [0.5, np.nan, 2]),
        (["1,250", "2,500", "3"], {"decimal": ","}, [1.25, 2.5, 3]),
        (["007", "8", "9"], {}, ["007", "8", "9"]),
    ],
)
def test_a_field_of_numbers(listed, caplog, cells, options, expected):
    pipeline = listed("path;weight;label", *map("a.jpg;{};1".format, cells), fields="weight", **options)
    np.testing.assert_equal(field(pipeline, "weight"), expected)
    assert caplog.text == ""


@pytest.mark.parametrize("cells", [["1", "2", "tall"], ["1,250", "2,500", "3"], ["1" * 18, "", "2"]])
def test_a_field_that_stays_text_says_so(listed, caplog, cells):
    assert field(listed("path;weight;label", *map("a.jpg;{};1".format, cells), fields="weight"), "weight") == cells
    assert "'weight' stays text" in caplog.text


def test_json_lines(listed):
    rows = [{"file_name": "a.jpg", "label": "elm", "age": 3}, {"label": "ash", "file_name": "b.jpg", "note": "x\u2028"}]
    pipeline = listed(json.dumps(rows[0]), "", json.dumps(rows[1], ensure_ascii=False), fields=["age", "note"])
    assert (files(pipeline), named(pipeline)) == (["a.jpg", "b.jpg"], ["elm", "ash"])
    np.testing.assert_equal(field(pipeline, "age"), [3, np.nan])
    for line, message in ('{"file_name": "b.jpg"}', "line 3 has no label"), ("{oops", "line 3 is no JSON"):
        with pytest.raises(ValueError, match=message):
            listed(json.dumps(rows[0]), "", line)


@pytest.mark.parametrize("kind", ["csv", "spaces", "json", "pandas", "arrow"])
def test_no_python_runs_for_each_row(tmp_path, kind):
    def lines_run(rows):
        frame = pandas.DataFrame({"id": np.arange(rows), "label": ["ash", "elm"] * (rows // 2), "w": 0.5, "text": "a"})
        if kind == "json":
            frame.to_json(tmp_path / kind, orient="records", lines=True)
        else:
            frame.to_csv(tmp_path / kind, sep=" " if kind == "spaces" else ",", index=False)
        given = {"pandas": frame, "arrow": pyarrow.table(frame)}.get(kind, tmp_path / kind)
        source, events = gl.image_table if kind in ("pandas", "arrow") else gl.image_list, []

        def trace(*_):
            events.append(None)
            return trace

        sys.settrace(trace)
        try:
            assert source(given, image="{id}.jpg", fields=["w", "text"]).classes == ("ash", "elm")
        finally:
            sys.settrace(None)
        return len(events)

    assert lines_run(2000) + 10_000 / 4 > lines_run(12_000)


@pytest.mark.parametrize("separator", ",\t")
def test_cells_are_those_of_python_s_csv(separator):
    rng, pieces = random.Random(0), [*PIECES, "\r", "\u3000", "\xa0", "\U0001f600", "ab"]
    for _ in range(3000):
        text, quotes = "".join(rng.choices(pieces, k=rng.randrange(14))), rng.random() < 0.8
        cells = Cells(text.encode(), Dialect(separator, quotes))
        options = {"delimiter": separator, "skipinitialspace": True, "quoting": 0 if quotes else csv.QUOTE_NONE}
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), strict=True, **options))
        except csv.Error:
            assert cells.bad_line or re.search(r'"\s', text), text  # we allow space after a closing quote
            continue
        stripped = ([cell.strip() for cell in row] for row in rows)
        assert (cells.head(99), cells.bad_line) == (list(filter(any, stripped)), 0), text
