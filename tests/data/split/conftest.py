import pyarrow.parquet as pq
import pytest

from everyclass.data.split.settings import SplitSettings
from everyclass.data.split.writing import write_split


@pytest.fixture
def cut(tmp_path):
    """Splits into the folder `out`. Returns the account, and each file's rows by its stem."""

    def split(data, **flags):
        out = tmp_path / "out"
        made = write_split(str(data), str(out), SplitSettings(**flags), overwrite=True)
        return made, {file.stem: pq.read_table(file).to_pylist() for file in out.iterdir()}

    return split
