"""Made-up people and their visits, for the checks of the data."""

import numpy as np
import pandas as pd

QUICK = {"learner": "linear", "method": "la"}


def people(n, seed, sick=0.3, gap=2.0):
    rng = np.random.default_rng(seed)
    is_sick = rng.random(n) < sick
    frame = pd.DataFrame(rng.standard_normal((n, 4)), columns=["marker", "b", "c", "d"])
    return frame.assign(
        marker=frame.marker + gap * is_sick, label=np.where(is_sick, "sick", "well")
    )


def visits(seed, patients=100, noise=0.05, each=5):
    """Nearly equal visits, and a weak signal."""
    rows = people(patients, seed, 0.5, 0.5).assign(
        patient=[f"p{seed}-{n}" for n in range(patients)]
    )
    rows = rows.loc[rows.index.repeat(each)].reset_index(drop=True)
    rows.iloc[:, :4] += noise * np.random.default_rng([seed, 1]).standard_normal((len(rows), 4))
    return rows


def pooled(labeled, pool):
    return pd.concat([labeled, pool.assign(label=None)], ignore_index=True)
