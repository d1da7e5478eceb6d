import pytest
import shapes


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return shapes.tiny_bert(tmp_path_factory.mktemp("bert"))
