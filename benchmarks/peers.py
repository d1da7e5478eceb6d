"""What a practitioner would try first. Each peer maps training and test rows to predictions."""

from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from everyclass.data.scoring import read_batches
from everyclass.data.training import TrainingData
from everyclass.settings import DataSettings, Settings

ENCODERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}

MODELS = {
    "logistic": partial(LogisticRegression, max_iter=1000),
    "forest": RandomForestClassifier,
    # Its early stopping fails on a class with one row, and only starts at 10,000 rows.
    "histogram boosting": partial(HistGradientBoostingClassifier, early_stopping=False),
    "LightGBM": partial(LGBMClassifier, verbose=-1, n_jobs=1),
}


def kind_of(rows):
    return next((kind for kind in ENCODERS if kind in rows), "table")


def embedded(train, test, encoder):
    """Both as tables of the encoder's numbers."""
    source = TrainingData(train, DataSettings(**{kind_of(train): kind_of(train)}))
    plan, data = source.read(source.equipped(source.guessed(), Settings(encoder=encoder)))
    new = np.concatenate([batch.rows.inputs for batch in read_batches(test, plan)])
    return [
        pd.DataFrame(vectors).rename(columns=str).assign(label=rows["label"].to_numpy())
        for vectors, rows in ((data.inputs, train), (new, test))
    ]


def prepared(train, test):
    """Standardised features, label codes with -1 for unlabeled, and the class names."""
    if kind_of(train) != "table":
        train, test = embedded(train, test, ENCODERS[kind_of(train)])
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    labels = train["label"].astype("category").cat
    features = columns.fit_transform(train.drop(columns="label"))
    new = columns.transform(test.drop(columns="label"))
    return features, labels.codes.to_numpy(), new, labels.categories.to_numpy()


def supervised(model, train, test, seed, over_prior=False, **settings):
    features, labels, new, classes = prepared(train, test)
    known = labels >= 0
    fitted = model(random_state=seed, **settings).fit(features[known], labels[known])
    prior = np.bincount(labels[known]) if over_prior else 1
    return classes[(fitted.predict_proba(new) / prior).argmax(axis=1)]


def self_trained(model, train, test, seed):
    features, labels, new, classes = prepared(train, test)
    base = model(random_state=seed, class_weight="balanced")
    return classes[SelfTrainingClassifier(base, max_iter=5).fit(features, labels).predict(new)]


def autogluon(train, test, seed):
    from autogluon.tabular import TabularPredictor

    with TemporaryDirectory() as folder:
        predictor = TabularPredictor(
            "label",
            eval_metric="balanced_accuracy",
            path=folder,
            verbosity=0,
            learner_kwargs={"label_count_threshold": 2, "random_state": seed},
        )
        return predictor.fit(train.dropna(subset="label"), time_limit=60).predict(test).to_numpy()


def setfit(train, test, seed, most_steps=200):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    labeled = train.dropna(subset="label")
    model = SetFitModel.from_pretrained(ENCODERS["text"], head_params={"class_weight": "balanced"})
    rows = Dataset.from_dict({name: labeled[name].tolist() for name in ("text", "label")})
    with TemporaryDirectory() as folder:
        settings = {"max_steps": most_steps, "save_strategy": "no", "report_to": "none"}
        Trainer(model, TrainingArguments(folder, seed=seed, **settings), rows).train()
    return np.asarray(model.predict(test["text"].tolist()))


def weighed_three_ways(name, model):
    return {
        name: partial(supervised, model),
        f"balanced {name}": partial(supervised, model, class_weight="balanced"),
        f"{name} / prior": partial(supervised, model, over_prior=True),
    }


ON_TABLES = {
    "imbalanced-learn forest": partial(supervised, BalancedRandomForestClassifier),
    "self-trained logistic": partial(self_trained, MODELS["logistic"]),
    "self-trained forest": partial(self_trained, MODELS["forest"]),
}
for name, model in MODELS.items():
    ON_TABLES |= weighed_three_ways(name, model)
if find_spec("autogluon"):
    ON_TABLES["AutoGluon"] = autogluon

STIFF_LOGISTIC = partial(MODELS["logistic"], C=0.01)
ON_EMBEDDINGS = weighed_three_ways("logistic", STIFF_LOGISTIC)
ON_EMBEDDINGS["self-trained logistic"] = partial(self_trained, STIFF_LOGISTIC)
PEERS = {
    "table": ON_TABLES,
    "image": ON_EMBEDDINGS,
    "text": ON_EMBEDDINGS | ({"SetFit": setfit} if find_spec("setfit") else {}),
}
