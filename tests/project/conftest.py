import blobs
import numpy as np
import pytest

from everyclass.project import Project


class Bench:
    """Three blobs in a file without their labels, and someone who knows them."""

    def __init__(self, folder, sizes):
        self.frame = blobs.draw(sizes, np.random.default_rng(0)).round(4)
        self.truth = dict(
            zip(self.frame["a"] + 7 * self.frame["b"], self.frame["label"], strict=True)
        )
        self.data, self.folder = folder / "rows.csv", folder / "rows.everyclass"
        self.save(self.frame)

    def save(self, frame):
        frame.drop(columns="label").to_csv(self.data, index=False)

    def start(self, **keywords):
        return Project(self.folder, self.data, **{"learner": "discriminant"} | keywords)

    def answers(self, rows):
        labels = (rows["a"] + 7 * rows["b"]).map(self.truth)
        return dict(zip(rows["row"], labels, strict=True))

    def label(self, project, count, batch=10):
        for _ in range(count // batch):
            project.add(self.answers(project.next(batch)))
        return project


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, (900, 240, 60))
