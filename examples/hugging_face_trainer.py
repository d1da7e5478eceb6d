"""Cost-sensitive self-training under the Hugging Face Trainer.

It needs `transformers` and `accelerate`: `python examples/hugging_face_trainer.py OUTPUT_DIR`.
A tiny BERT learns made-up token sequences, so nothing is downloaded. For real text, swap in your
own model and tokenised rows, and give the unlabeled ones the label -100.
"""

import sys

import numpy as np
import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from everyclass.nn import CSSTLoss

UNLABELED, MASK_TOKEN, VOCABULARY = -100, 0, 13


class CSSTTrainer(Trainer):
    """Trains a model that has its `CSSTLoss` as `model.csst`, so that checkpoints hold both."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        inputs = dict(inputs)
        labels = inputs.pop("labels")
        is_pool = labels == UNLABELED
        weak = {name: values[is_pool] for name, values in inputs.items()}
        hidden = torch.rand(weak["input_ids"].shape, device=labels.device) < 0.15
        strong = weak | {"input_ids": weak["input_ids"].masked_fill(hidden, MASK_TOKEN)}
        # Both views go through the model at once: DDP wants one forward pass per backward pass.
        both = model(**{name: torch.cat([inputs[name], strong[name]]) for name in inputs}).logits
        scores, strong_scores = both[: len(labels)], both[len(labels) :]
        loss = self.model.csst(scores, labels, scores[is_pool], strong_scores)
        return (loss, {"logits": scores}) if return_outputs else loss


def draw(sizes, is_labeled=True):
    """Each class has four tokens that it uses more often than the others do."""
    labels = np.repeat(np.arange(3), sizes)
    own = 1 + 4 * labels[:, None] + np.random.randint(4, size=(len(labels), 12))
    tokens = np.where(
        np.random.rand(*own.shape) < 0.6, own, np.random.randint(1, VOCABULARY, own.shape)
    )
    return [
        {"input_ids": row, "labels": label if is_labeled else UNLABELED}
        for row, label in zip(tokens.tolist(), labels.tolist(), strict=True)
    ]


def worst_recall(scores, labels):
    hits = np.bincount(labels, weights=scores.argmax(-1) == labels)
    return (hits / np.bincount(labels)).min()


def make_trainer(output_dir):
    set_seed(0)
    sizes = [300, 60, 20]
    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        num_labels=3,
        initializer_range=0.1,  # the default is too small for so narrow a model
    )
    model = BertForSequenceClassification(config)
    model.csst = CSSTLoss("min-recall", prior=sizes)

    def steer(evaluated):
        model.csst.update(evaluated.predictions, evaluated.label_ids)
        return {"worst_recall": worst_recall(evaluated.predictions, evaluated.label_ids)}

    arguments = TrainingArguments(
        output_dir,
        max_steps=120,
        learning_rate=0.01,
        per_device_train_batch_size=128,
        per_device_eval_batch_size=512,
        eval_strategy="steps",
        eval_steps=20,
        save_steps=100,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
    )
    return CSSTTrainer(
        model,
        arguments,
        train_dataset=draw(sizes) + draw([600, 120, 40], is_labeled=False),
        eval_dataset=draw([50, 50, 50]),
        compute_metrics=steer,
    )


def worst_test_recall(trainer):
    # Test rows must not move the multipliers, so their labels are kept from the Trainer.
    rows = draw([500, 500, 500])
    scores = trainer.predict([{"input_ids": row["input_ids"]} for row in rows]).predictions
    return worst_recall(scores, np.array([row["labels"] for row in rows]))


if __name__ == "__main__":
    trainer = make_trainer(sys.argv[1] if len(sys.argv) > 1 else "csst-checkpoints")
    trainer.train()
    print(f"CSSTLoss: worst recall {worst_test_recall(trainer):.3f}")
