import blobs
import pandas as pd

import everyclass


def test_an_audit_looks_at_the_rows_that_get_no_answer():
    frame = blobs.training(labeled=(300, 150, 90), unlabeled=(1200, 600, 360))
    model = everyclass.fit(frame, learner="linear", objective="answered", require="accuracy>=0.95")
    left = pd.isna(model.predict(frame[frame["label"].isna()])).mean()
    audit = model.audit(frame, 200)
    assert left > 0.1 and pd.isna(model.predict(frame.iloc[audit.index])).mean() > 0.5 * left
