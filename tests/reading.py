"""Training data read as `fit` and `inspect` read it, without the training."""

from everyclass.data.correcting import corrected
from everyclass.data.training import TrainingData
from everyclass.settings import DEFAULT_OPTIONS, DataSettings, Settings


def read_training(data, *, options=DEFAULT_OPTIONS, need_features=True, encoder=None, **said):
    source = TrainingData(data, DataSettings(**said), options)
    plan = source.guessed(need_features)
    plan = source.equipped(plan, Settings(encoder=encoder)) if need_features else plan
    return corrected(source, *source.read(plan))
