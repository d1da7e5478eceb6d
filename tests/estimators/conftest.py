import pytest

from everyclass.goals.intervals import Intervals


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    """Drawing intervals is nine tenths of a small fit, and these tests make hundreds of fits."""
    start = Intervals.__init__

    def start_with_few(self, *arguments, **options):
        start(self, *arguments, **options)
        self._n_draws = 10

    monkeypatch.setattr(Intervals, "__init__", start_with_few)
