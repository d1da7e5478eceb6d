"""What a practitioner would try first, on the encoders that the product itself uses."""

from functools import partial

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC

from everyclass.data.scoring import read_batches
from everyclass.data.training import TrainingData
from everyclass.settings import DataSettings, Settings

LOGISTIC = partial(LogisticRegression, max_iter=1000)
STIFF_LOGISTIC = partial(LOGISTIC, C=0.01)
ON_TABLES = {
    "logistic": LOGISTIC,
    "forest": RandomForestClassifier,
    # Its early stopping fails on a class with one row, and only starts at 10,000 rows.
    "histogram boosting": partial(HistGradientBoostingClassifier, early_stopping=False),
}


def kind_of(rows):
    return next((kind for kind in ("text", "image") if kind in rows), "table")


def embedded(train, test, encoder=None):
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
        train, test = embedded(train, test)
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


def supervised(model, train, test, seed):
    features, labels, new, classes = prepared(train, test)
    return classes[
        model(random_state=seed).fit(features[labels >= 0], labels[labels >= 0]).predict(new)
    ]


def usual_peers(train, test, seed):
    """Each peer's name and its predictions."""
    features, labels, new, classes = prepared(train, test)
    known, is_table = (features[labels >= 0], labels[labels >= 0]), kind_of(train) == "table"
    sizes = np.bincount(known[1])

    def both_ways(name, fitted):
        probabilities = np.nan_to_num(fitted.predict_proba(new))
        yield name, classes[probabilities.argmax(axis=1)]
        yield f"{name} / prior", classes[(probabilities / sizes).argmax(axis=1)]

    for name, model in (ON_TABLES if is_table else {"logistic": STIFF_LOGISTIC}).items():
        yield from both_ways(name, model(random_state=seed).fit(*known))
        balanced = partial(model, random_state=seed, class_weight="balanced")
        yield f"balanced {name}", classes[balanced().fit(*known).predict(new)]
        if name != "histogram boosting":
            student = SelfTrainingClassifier(balanced(), max_iter=5).fit(features, labels)
            yield f"self-trained {name}", classes[student.predict(new)]
    even, shrinkage = np.full(len(sizes), 1 / len(sizes)), 0.1 if is_table else 0.7
    others = {
        "SVM": SVC(C=10, class_weight="balanced"),
        "LDA": LinearDiscriminantAnalysis("lsqr", shrinkage, even),
    }
    if is_table:
        others["imbalanced-learn forest"] = BalancedRandomForestClassifier(random_state=seed)
    for name, model in others.items():
        yield name, classes[model.fit(*known).predict(new)]
    spreading = LabelSpreading("knn", n_neighbors=10, alpha=0.8).fit(features, labels)
    yield from both_ways("label spreading", spreading)
