"""List files, as people save them."""

import pytest

import gpuloader as gl
from support.reference import assert_same
from support.running import load, values
from support.shards import image, pixels

NAMES = "a/my cat 1.jpg", "b/é, 2.JPG"
A, B = NAMES
CLEAN = [{"image": image(0), "label": 1}, {"image": image(1), "label": 0}]


@pytest.fixture
def listed(tmp_path):
    for row, name in enumerate([*NAMES, "c/plain"]):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(image(row))

    def read(text, **options):
        (tmp_path / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return gl.image_list(tmp_path / "list.txt", **options)

    return read


SAVED = {
    "dali": f"{A} 1\n{B} 0\n",
    "dali, aligned": f"  {A}   1  \n{B}\t0",
    "dali, with a title": f"Training set 2024\n\n{A} 1\n{B} 0\n",
    "dali, with a header": f"path label\n{A} 1\n{B} 0\n",
    "dali, with names": f"{A} tabby cat\n{B} beagle\n",
    "csv": f'{A},1\n"{B}",0\n',
    "csv, all quoted": f'"path","label"\n"{A}","1"\n"{B}","0"\n',
    "csv, with spaces": f'File Name, Class\n{A}, tabby cat\n"{B}", beagle\n',
    "csv, label first": f'1,{A}\n0,"{B}"\n',
    "csv, own header": f'photo,breed\n{A},tabby cat\n"{B}",beagle\n',
    "pandas": f',path,LABEL,width\n0,{A},1.0,5\n1,"{B}",0.0,5\n',
    "excel": f"\ufeffMy images, 2024;;\r\n;;\r\nPath;Label;\r\n{A};1;\r\n;;\r\n{B};0;\r\n\r\n",
    "title without a header": f"My images;\n{A};1\n{B};0\n",
    "tsv": f"image\tlabel\n{A}\t1\n{B}\t0\n",
    "old mac": f"{A}\t1\r{B}\t0\r",
    "backslashes": f"{A} 1\n{B} 0\n".replace("/", "\\"),
}


@pytest.mark.parametrize("way", SAVED)
def test_all_ways_read_alike(listed, way):
    pipeline = listed(SAVED[way])
    assert values(pipeline) == CLEAN
    assert pipeline.classes == (("beagle", "tabby cat") if "beagle" in SAVED[way] else None)


@pytest.mark.parametrize("text", [f"{A}\n{B}\n", f'path\n{A}\n"{B}"\n', f"image;caption\n{A};one\n{B};two, three\n"])
def test_no_labels(listed, text):
    assert values(listed(text)) == [{"image": image(0)}, {"image": image(1)}]


@pytest.mark.parametrize("text", ["c/plain 4", "path,label\nc/plain,4", "c/plain;4", f"c/plain 4\n{A} 1"])
def test_a_file_without_an_extension(listed, text):
    pipeline = listed(text)
    assert (values(pipeline)[0], pipeline.cardinality) == ({"image": image(2), "label": 4}, 1 + (A in text))


def test_root_columns_and_fields(listed, tmp_path, device):
    text = 'id,Code,path,coarse,fine,caption\n5,007,my cat 1.jpg,1,2,"two\nlines"\n6,8,my cat 1.jpg,3,4,\n'
    pipeline = listed(text, root=tmp_path / "a", label="fine", fields=["id", "code", "caption"])
    (batch,) = load(pipeline.map(gl.decode(), gl.center_crop((24, 40))).batch(2), device)
    assert_same(batch.pop("image")[1], pixels(0))
    expected = {"label": [2, 4], "id": [5, 6], "code": ["007", "8"], "caption": ["two\nlines", ""]}
    assert {name: column.tolist() for name, column in batch.items()} == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n\n", {}, "lists no images"),
        ("path,label\n", {}, "lists no images"),
        (f"{A} 1".encode("utf-16"), {}, "perhaps UTF-16"),
        (f"{A} 1\n{B} 0".encode("cp1252"), {}, "line 2 is no UTF-8"),
        (f"{A} 1\n\n{A} 1\n{A}\n", {}, "line 4 has no label"),
        (f"{A},1\n{A},1\n{B},0", {}, "line 3 has 3 cells.*quotes"),
        (f'{A},1\n"{A},1\n{A},0', {}, "after line 1.*quotes"),
        (f"{A},1\n{A},2\n{A},n/a", {}, "line 3 has the label 'n/a'"),
        (f"{A},cat\n{A},Cat", {}, "'Cat', and an earlier one 'cat'"),
        (f"{A},1,2", {}, "'2', '3' may each hold the labels"),
        (f"left,right\n{A},{A}", {}, "'left', 'right' may each hold the paths"),
        (f"path,label\n{A},1", {"fields": ["text"]}, "no columns named 'text'; its columns are 'path', 'label'"),
    ],
)
def test_a_doubt_is_named(listed, text, options, message):
    with pytest.raises(ValueError, match=rf"list\.txt: .*{message}"):
        listed(text, **options)
