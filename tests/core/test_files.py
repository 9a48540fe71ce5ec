import os
import stat

import pytest

from shapestream_core.errors import InvalidInputError
from shapestream_core.files import StagedFile, write_atomically


def test_replacement_keeps_a_symbolic_link_and_the_permissions(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"content")
        assert reader.read() == b"content"
    assert pipe.is_fifo()


def test_two_writers_of_one_target_do_not_mix_their_content(tmp_path):
    with StagedFile(tmp_path / "a") as first, StagedFile(tmp_path / "a") as second:
        second.path.write_bytes(b"second")
        with pytest.raises(InvalidInputError, match="another process"):
            first.commit()
        first.discard()
        second.commit()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"second"]
