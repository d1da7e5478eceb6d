import io
import json

import pytest
import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a few words the cat dog sleeps runs good bad film yes".split()  # noqa: SIM905
# English, French, and the two ways back that the tiny translators learn.
ROUND_TRIPS = [
    ("The cat sleeps.", "Le chat dort.", "The cat is asleep.", "The cat naps."),
    ("The dog runs fast.", "Le chien court vite.", "The dog is quick.", "The dog runs quickly."),
    ("A good film.", "Un bon film.", "A fine film.", "A good movie."),
    ("Rain falls on the old town.", "Il pleut.", "It rains on the town.", "Rain hits the town."),
]


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Makes the folder of an untrained encoder of a given type, with 40 positions."""

    def make(model_type="bert"):
        folder = tmp_path_factory.mktemp(model_type)
        vocabulary = {word: at for at, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *WORDS])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
        whole = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
        whole.save_pretrained(folder)
        config = transformers.AutoConfig.for_model(
            model_type,
            vocab_size=len(vocabulary),
            hidden_size=16,
            intermediate_size=32,
            hidden_dim=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=40,
            pad_token_id=1,
            initializer_range=0.3,
        )
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def ways_back():
    return {english: set(back) for english, _, *back in ROUND_TRIPS}


@pytest.fixture(scope="session")
def tiny_marian(tmp_path_factory):
    """As `--translator` takes it: two Marian models that know ROUND_TRIPS by heart."""
    out = [(english, french) for english, french, *_ in ROUND_TRIPS]
    back = [(french, english) for _, french, *ways in ROUND_TRIPS for english in ways]
    return ",".join(str(_marian(tmp_path_factory.mktemp("marian"), pairs)) for pairs in (out, back))


def _marian(folder, pairs):
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(sentence for trip in ROUND_TRIPS for sentence in trip),
        model_writer=pieces,
        model_type="bpe",
        vocab_size=110,
        minloglevel=2,
    )
    reader = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
    names = ["</s>", "<unk>", *map(reader.id_to_piece, range(3, len(reader))), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({name: at for at, name in enumerate(names)}))
    for side in ("source", "target"):
        (folder / f"{side}.spm").write_bytes(pieces.getvalue())
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="fr")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.MarianConfig(
        vocab_size=len(names),
        d_model=32,
        max_position_embeddings=64,
        dropout=0.0,
        scale_embedding=True,
        eos_token_id=0,
        pad_token_id=len(names) - 1,
        decoder_start_token_id=len(names) - 1,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    torch.manual_seed(0)
    model = transformers.MarianMTModel(config)
    sources, targets = map(list, zip(*pairs, strict=True))
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == config.pad_token_id] = -100
    optimizer = torch.optim.Adam(model.parameters(), 0.01, betas=(0.9, 0.9))
    for _ in range(150):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
