import pyarrow.parquet as pq
import pytest

from everyclass.data.split import write_split
from everyclass.data.split.long_tail import Request


@pytest.fixture
def cut(tmp_path):
    """Splits into the folder `out`. Returns the account, and each file's rows by its stem."""

    def split(data, label="label", **flags):
        out = tmp_path / "out"
        made = write_split(str(data), str(out), Request(**flags), label=label, overwrite=True)
        return made, {file.stem: pq.read_table(file).to_pylist() for file in out.iterdir()}

    return split
