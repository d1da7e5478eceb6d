"""AutoGluon on a table or SetFit on texts, in an environment of its own. compare.py calls it.

python rivals.py NAME TASK_FOLDER SEED SECONDS OUT.parquet
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

SETFIT_ENCODER = "intfloat/e5-small-v2"


def autogluon(labeled, test, seed, seconds, folder):
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(
        "label",
        eval_metric="balanced_accuracy",
        path=folder,
        verbosity=0,
        learner_kwargs={"label_count_threshold": 2, "random_state": seed},
    )
    predictor.fit(labeled, time_limit=seconds, num_cpus=1)
    # Its own way to favour rare classes, a tuned threshold, is for two classes only.
    probabilities = predictor.predict_proba(test)
    over_prior = probabilities / labeled["label"].value_counts()
    return {"AutoGluon": predictor.predict(test), "AutoGluon / prior": over_prior.idxmax(axis=1)}


def setfit(labeled, test, seed, seconds, folder):
    """The encoder is tuned for all of the seconds, and the head is fitted after them."""
    import torch
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    class InTime(TrainerCallback):
        def on_train_begin(self, *_, **__):
            self.end = time.process_time() + seconds

        def on_step_end(self, arguments, state, control, **_):
            control.should_training_stop |= time.process_time() > self.end

    model = SetFitModel.from_pretrained(SETFIT_ENCODER, head_params={"class_weight": "balanced"})
    rows = Dataset.from_dict({name: labeled[name].tolist() for name in ("text", "label")})
    # No warm-up, as the number of steps is not known.
    settings = {"max_steps": 10 * int(seconds), "warmup_proportion": 0.0, "save_strategy": "no"}
    if labeled["text"].str.len().median() > 500:  # its default of 16 pairs runs out of memory
        settings["batch_size"] = 4
    arguments = TrainingArguments(folder, seed=seed, report_to="none", **settings)
    is_quicker = torch.cpu._is_avx512_bf16_supported()
    with torch.autocast("cpu", torch.bfloat16, is_quicker, cache_enabled=False):
        Trainer(model, arguments, rows, callbacks=[InTime()]).train()
        return {"SetFit": list(model.predict(test["text"].tolist()))}


if __name__ == "__main__":
    name, task, seed, seconds, out = sys.argv[1:]
    train, test = (pd.read_parquet(Path(task) / f"{part}.parquet") for part in ("train", "test"))
    rival = {"AutoGluon": autogluon, "SetFit": setfit}[name]
    labeled = train.dropna(subset="label").astype({"label": object})
    with TemporaryDirectory() as folder:
        made = rival(labeled, test.drop(columns="label"), int(seed), float(seconds), folder)
    pd.DataFrame(made).assign(seconds=sum(os.times()[:4])).to_parquet(out)
