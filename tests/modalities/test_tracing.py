import numpy as np
import pytest

from everyclass.modalities.tracing import require_same


@pytest.mark.parametrize("found", [[2.1, -1.0], [np.nan, -1.0]])
def test_a_graph_that_strays_from_a_sound_network_is_refused(found):
    with pytest.raises(ValueError, match="differ from torch's"):
        require_same(np.array(found), np.array([2.0, -1.0]))


@pytest.mark.parametrize("overflown", [[5e30, -2e30], [np.inf, 0.0], [np.nan, 0.0]])
def test_only_the_rows_on_which_training_diverged_are_excused(overflown):
    expected = np.array([overflown, [2.0, -1.0]])
    same, strayed = (np.array([[np.nan, np.nan], [first, -1.0]]) for first in (2.0, 2.1))
    require_same(same, expected, is_trained=True)
    require_same(same[:1], expected[:1], is_trained=True)
    for found, is_trained in (strayed, True), (same, False):
        with pytest.raises(ValueError, match="differ from torch's"):
            require_same(found, expected, is_trained)
