"""An output is written whole or not at all, and never over an input."""

import os
from pathlib import Path

import pytest

from rvnn import InputError
from rvnn.disk import replacing, replacing_all
from rvnn.files.tables.writing import check_outputs


def test_an_input_under_another_name_is_not_overwritten(tmp_path):
    (tmp_path / "a.csv").touch()
    os.link(tmp_path / "a.csv", tmp_path / "b.csv")
    with pytest.raises(InputError, match="overwritten"):
        check_outputs([tmp_path / "b.csv"], [tmp_path / "a.csv"])


def test_two_files_are_flushed_and_replaced_together_or_not_at_all(tmp_path, monkeypatch):
    paths, flushed, rename = [tmp_path / "a", tmp_path / "b"], [], Path.replace
    for path in paths:
        path.write_text("old")
    monkeypatch.setattr(os, "fsync", flushed.append)
    monkeypatch.setattr(Path, "replace", lambda self, to: os.rmdir("/nowhere") if to == paths[1] else rename(self, to))
    with pytest.raises(OSError), replacing_all(paths) as scratches:
        for scratch in scratches:
            scratch.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"] and len(flushed) == 2


def test_a_failed_write_names_the_users_file(tmp_path):
    with pytest.raises(OSError) as caught, replacing(tmp_path / "out.csv"):
        raise OSError(27, "File too large")
    assert caught.value.filename == str(tmp_path / "out.csv")


@pytest.mark.usefixtures("quick")
@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="It needs a folder that nobody can write in.")
def test_an_unwritable_folder_is_refused_before_the_data_is_read(rvnn):
    assert "Cannot write /proc/model" in rvnn("fit", "absent.csv", "--target", "y", "-o", "/proc/model", status=2).err
