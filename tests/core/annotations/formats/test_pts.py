import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapestream_core.annotations.formats.pts import read_pts
from shapestream_core.errors import InvalidInputError

coordinates = st.floats(-1e4, 1e4)


@given(
    st.lists(
        st.tuples(coordinates, coordinates).filter(lambda point: point != (-1, -1)),
        min_size=1,
        max_size=9,
    ),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([" ", "\t", ", "]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_line_ending_delimiter_header_and_encoding_variants(
    tmp_path_factory, points, line_ending, delimiter, has_header, encoding
):
    lines = [f"{x!r}{delimiter}{y!r}" for x, y in points]
    if has_header:
        lines = ["version: 1", f"n_points:  {len(points)}", "{", *lines, "}"]
    path = tmp_path_factory.getbasetemp() / "shape.pts"
    path.write_bytes(line_ending.join(lines).encode(encoding))
    np.testing.assert_allclose(read_pts(path).points, np.array(points) - 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2\n3 x\n", "line 2"),
        ("1 2\nnan 4\n", "line 2"),
        ("n_points: 2\n1 2\n", "line 1: n_points is 2, but 1"),
    ],
)
def test_error_names_the_file_and_line(tmp_path, text, cause):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(InvalidInputError, match=rf"a\.pts.*{cause}"):
        read_pts(tmp_path / "a.pts")
