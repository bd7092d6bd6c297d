import csv
import errno

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from da_keras import files


@given(st.text("'=+-@ \t;,\"\na1é", min_size=1))
@example("=1+1")
@example("'=1+1")
@example("a;=1+1")
def test_cells_stay_text_and_read_back_unchanged(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    files.write_csv(path, ("a", "b"), [(text, text)])
    assert list(files.read_csv(path)) == [{"a": text, "b": text}]
    with path.open(newline="") as file:
        assert not list(csv.reader(file))[1][0].lstrip().startswith(("=", "+", "-", "@"))


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    def rows():
        yield ("half",)
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match=r"a\.csv"):
        files.write_csv(path, ("a",), rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
