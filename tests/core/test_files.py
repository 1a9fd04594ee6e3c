"""A file is replaced whole or not at all."""

import stat

import pytest

from poolserve.core import files


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def test_a_replaced_file_keeps_its_permissions(old_file):
    old_file.chmod(0o640)
    with files.replacing(old_file) as file:
        file.write(b"new")
    assert old_file.read_bytes() == b"new"
    assert stat.S_IMODE(old_file.stat().st_mode) == 0o640


def test_an_error_leaves_the_old_file_and_nothing_else(old_file):
    def write_half():
        with files.replacing(old_file) as file:
            file.write(b"half")
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        write_half()
    assert list(old_file.parent.iterdir()) == [old_file]
    assert old_file.read_bytes() == b"old"


@pytest.mark.parametrize(("through_link", "linked_content"), [(True, b"new"), (False, b"old")])
def test_a_link_is_followed_or_replaced(old_file, through_link, linked_content):
    link = old_file.with_name("link")
    link.symlink_to(old_file)
    with files.replacing(link, through_link) as file:
        file.write(b"new")
    assert link.read_bytes() == b"new"
    assert old_file.read_bytes() == linked_content
