import pytest

from shapestream_core.annotations.tables import read_boxes, read_table
from shapestream_core.errors import InvalidInputError


@pytest.mark.parametrize(
    "text",
    [
        "file,x0,y0,x1,y1\nsub/a.jpg,1.5,2,3,4\n",
        "\ufeffFile, X0, Y0, X1, Y1\r\n\r\nsub\\a.jpg, 1.5, 2, 3, 4\r\n,,,,\r\n",
        "My boxes;;;;\nfile;x0;y0;x1;y1\nsub/a.jpg;1,5;2;3;4",
        'note\ty1\tx1\ty0\tx0\t"file"\nhello\t4\t3\t2\t1.5\t"sub/a.jpg"\n',
    ],
)
def test_box_table_spreadsheet_variants(tmp_path, text):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    ((image_path, boxes),) = read_boxes(tmp_path / "boxes.csv").items()
    assert (image_path, boxes.tolist()) == (tmp_path.resolve() / "sub/a.jpg", [[1.5, 2, 3, 4]])


def test_box_table_matches_images_case_insensitively(tmp_path):
    (tmp_path / "Sub").mkdir()
    for name in ("Sub/Cafe\u0301.JPG", "b.jpg"):
        (tmp_path / name).touch()
    names = ("sub/caf\xe9.jpg", "B.JPG", "b.jpg", "gone/c.jpg")
    rows = "".join(f"{name},1,2,3,4\n" for name in names)
    (tmp_path / "boxes.csv").write_text(f"file,x0,y0,x1,y1\n{rows}", "utf-8")
    table = read_boxes(tmp_path / "boxes.csv")
    assert [(path.exists(), len(boxes)) for path, boxes in table.items()] == [
        (True, 1),
        (True, 2),
        (False, 1),
    ]


@pytest.mark.parametrize(
    ("text", "cause"), [("file,x\na,1\n\nb,\n", "line 4"), ("name,x\na,1\n", "columns file, x")]
)
def test_error_names_the_line_or_the_missing_columns(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        read_table(tmp_path / "t.csv", ["x"])
