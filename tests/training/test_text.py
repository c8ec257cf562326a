import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from dropneck import Index, Model
from dropneck.bulk import Predict, run
from dropneck.errors import DataError, DataWarning, ModelError, OptionError, RowError
from dropneck.model.folder import ModelFiles, digest
from dropneck.model.inputs.batches import batches
from dropneck.model.inputs.text import Embedding
from dropneck_training import train
from dropneck_training.progress import watching
from tests.texts import MAX_TOKENS, PROMPTS, features, tickets

NEW = tickets(120, seed=1)
TEXTS = NEW.body.tolist()


@pytest.fixture(scope="module")
def model(queues):
    return Model.load(queues)


@pytest.fixture(scope="module")
def finder(embedder):
    return train(tickets().body, task="similarity", bytes=8, embedder=str(embedder))


def test_it_learns_from_text_and_reads_it_in_every_form(model):
    assert (model.predict(TEXTS).predictions == NEW.queue).mean() > 0.9
    codes = model.encode(TEXTS)
    forms = [
        NEW,
        NEW.body,
        NEW.body.astype("string"),
        np.array(TEXTS),
        NEW.to_dict("records"),
        [[each] for each in TEXTS],
        {"body": TEXTS},
    ]
    for rows in (*forms, [f" {each}\n" for each in TEXTS]):
        np.testing.assert_array_equal(model.encode(rows), codes)
    assert model.info.input_columns == ("body",)
    assert "The input is only 'body'; --columns adds others. Not read: 'number'." in model.info.notes


def test_the_vectors_are_those_of_sentence_transformers(embedder, model, finder):
    from sentence_transformers import SentenceTransformer

    own, texts = SentenceTransformer(str(embedder)), [*TEXTS[:5], "", "Ünknown 字", "late parcel " * 40]
    np.testing.assert_allclose(features(model, texts)[:, :24], own.encode(texts), atol=1e-5)
    np.testing.assert_allclose(features(finder, texts), own.encode_document(texts), atol=1e-5)
    np.testing.assert_allclose(features(finder, texts, is_query=True), own.encode_query(texts), atol=1e-5)
    assert finder.info.embedder.query_prompt == PROMPTS["query"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(TEXTS) | st.text(max_size=200), min_size=2, max_size=60))
def test_a_text_has_the_same_vector_bit_for_bit_in_any_batch(model, texts):
    np.testing.assert_array_equal(features(model, texts), [features(model, [each])[0] for each in texts])


@given(st.lists(st.integers(1, 30), max_size=40), st.integers(1, 9), st.integers(1, 50))
def test_batches_hold_every_text_once_and_keep_to_their_limits(counts, rows, most):
    parts = [counts[part] for part in batches(np.array(counts), rows, most)]
    assert [count for part in parts for count in part] == counts
    assert all(len(part) == 1 or (1 < len(part) <= rows and sum(part) <= most) for part in parts)


def test_a_search_finds_texts_of_the_same_kind(finder):
    stored, index = tickets(), Index(finder)
    index.add(finder.encode(stored.body, format="packed"))
    found = index.search(TEXTS, k=3).ids
    assert (stored.queue.to_numpy()[found] == NEW.queue.to_numpy()[:, None]).mean() > 0.6


def test_long_and_empty_texts_are_answered_with_a_warning(model):
    fits = "late " * (MAX_TOKENS - 2)
    with pytest.warns(DataWarning) as raised:
        codes = model.encode([fits, fits + "refund", fits + " " * 10**6 + "card", "", None, np.nan])
    np.testing.assert_array_equal(*features(model, [fits, fits + "refund"])[:, :24])
    assert (codes[2] == codes[0]).all()
    assert (codes[3:] == codes[3]).all()
    said = "\n".join(str(each.message) for each in raised)
    assert "text_cut: column 'body', 2 of the rows from row 1" in said
    assert "empty_text: column 'body', 3 of the rows from row 3" in said
    assert raised[0].filename == __file__


@pytest.mark.parametrize(
    ("text", "is_unknown"),
    [
        ("my parcel is late", False),
        ("my parcel is 👍", True),
        ("please help with my parcel today, พัสดุมาช้ามาก", True),
        ("please help with my late parcel today 👍", False),
        ("late " * MAX_TOKENS + "👍 " * 50, False),
        ("👍 " * MAX_TOKENS + "late " * 140, True),
    ],
    ids=["known", "emoji", "one long token", "a small share", "cut off", "all that is read"],
)
def test_a_text_gets_a_warning_if_much_of_what_is_read_is_unknown(model, finder, text, is_unknown):
    for own in (model, finder):  # the prompt of `finder` does not count as text
        with warnings.catch_warnings(record=True, action="always") as raised:
            own.encode(["late parcel", text])
        said = [str(each.message) for each in raised if "unknown_tokens" in str(each.message)]
        assert len(said) == is_unknown
        assert all("1 of the rows from row 1" in message for message in said)


@pytest.mark.parametrize(
    ("vocabulary", "is_unknown"),
    [
        (models.Unigram([("a", -1.0), ("<unk>", 0.0)], unk_id=1), True),
        (models.BPE({"<unk>": 0, "a": 1}, [], unk_token="<unk>"), True),
        (models.BPE({"<unk>": 0, "a": 1, "<0x62>": 2}, [], unk_token="<unk>", byte_fallback=True), False),
        (models.BPE({"a": 0, "b": 1}, []), False),
    ],
    ids=["unigram", "bpe", "byte fallback", "no unknown token"],
)
def test_unknown_tokens_are_found_in_every_kind_of_tokeniser(model, vocabulary, is_unknown):
    files = {**model.files, "tokenizer.json": Tokenizer(vocabulary).to_str().encode()}
    embedder = model.inputs.text_embedder.changed(files={name: digest(files[name]) for name in files})
    tokens = Embedding("body", embedder, ModelFiles(files), "cpu", 1).measure(
        model.inputs.read(["aaa", "abb"])
    )
    assert tokens["is_unknown"][:, 0].tolist() == [False, is_unknown]


def test_training_and_files_say_where_the_unknown_tokens_are(cli, queues, model):
    assert not any("does not know" in note for note in model.info.notes)
    NEW.assign(body=[*TEXTS[:3], "Parcel 👍", "Parcel 👎", *TEXTS[5:]]).to_csv("new.csv", index=False)
    cli("train", "new.csv", "--like", queues, "--bytes", 1, "--out", "m", "--no-report")
    (note,) = (note for note in Model.load("m").info.notes if "does not know" in note)
    assert note.endswith("2 of the texts, from line 5.")
    said = cli("predict", "m", "new.csv", "--out", "p.csv")
    assert "line 5 and 1 more, column 'body': much of the text is tokens that the embedder does not" in said


def test_the_example_text_is_familiar_and_one_like_it_is_not(model):
    (example,) = model.info.example["inputs"]
    with pytest.warns(DataWarning) as raised:
        model.encode([example, example.lower()])
    said = "\n".join(str(each.message) for each in raised)
    assert "unfamiliar_row: column 'body', 1 of the rows from row 1" in said


@pytest.mark.parametrize(
    ("row", "problem"),
    [("a\ud83d", "not valid Unicode"), (7, "not a number"), ([0.1, 0.2], "a list of 2 values")],
)
def test_what_is_no_text_is_refused_with_its_row(model, row, problem):
    with pytest.raises(RowError, match=f"row 1.*{problem}"):
        model.predict(["late parcel", row])


def test_the_folder_stands_alone_and_its_id_covers_the_embedder(queues, embedder, tmp_path):
    assert not any(str(embedder.parent).encode() in path.read_bytes() for path in queues.iterdir())
    copy = shutil.copytree(queues, tmp_path / "copy")
    (copy / "tokenizer.json").write_text((queues / "tokenizer.json").read_text().replace("refund", "rebate"))
    with pytest.raises(ModelError, match=r"tokenizer\.json does not match its hash"):
        Model.load(copy)
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["inputs"]["blocks"][0]["embedder"]["files"]["tokenizer.json"] = "0" * 64
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ModelError, match="no longer gives its model_id"):
        Model.load(copy)


def test_files_get_one_answer_a_row(cli, queues, model):
    NEW.assign(body=["", *TEXTS[1:]]).rename(columns=str.upper).to_csv("new.csv", sep=";", index=False)
    assert "line 2, column 'body': the text is empty" in cli("predict", queues, "new.csv", "--out", "p.csv")
    assert pd.read_csv("p.csv").prediction[1:].tolist() == model.predict(TEXTS[1:]).predictions.tolist()
    cli("encode", queues, "new.csv", "--out", "codes.parquet")
    assert model.decode("codes.parquet").predictions.tolist() == pd.read_csv("p.csv").prediction.tolist()
    assert "accuracy_answered" in cli("evaluate", queues, "new.csv", "--against", queues)


def test_a_sweep_embeds_once_and_like_needs_no_download(queues, model, tmp_path):
    from dropneck_training.plan import make_plan
    from dropneck_training.sweep import sweep

    stages = []
    with watching(lambda stage, done: stages.append(stage) if done == 0 else None):
        runs = sweep(
            tickets(100), [make_plan(like=queues, bytes=size) for size in (1, 2)], 0, tmp_path / "s", False
        )
    assert [stage for stage in stages if "mbed" in stage] == ["Embedding the texts"]
    assert {run.model.files["embedder.onnx"] for run in runs} == {model.files["embedder.onnx"]}


def test_an_embedders_own_code_is_never_run(embedder, tmp_path):
    copy = shutil.copytree(embedder, tmp_path / "copy")
    (copy / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    stages = json.loads((copy / "modules.json").read_text())
    stages[-1]["type"] = "mine.Normalize"
    (copy / "modules.json").write_text(json.dumps(stages))
    with pytest.raises(OptionError, match="comes with code of its own"):
        train(NEW, text="body", target="queue", embedder=str(copy))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"text": "body", "keep": 2}, "--text reads only one"),
        ({"text": "body", "bytes": 2, "encoder_kb": 2}, "no room for the embedder"),
        ({"embedder": "some/model"}, "needs --text"),
        ({"query_prompt": "find: "}, "needs --text"),
        ({"text": "body", "query_prompt": "find: "}, "needs --task similarity"),
        ({"text": "queue"}, "--text and --target both name"),
        ({"text": "bdy"}, "did you mean 'body'"),
        ({"text": "same"}, "the same text in every row"),
        ({"text": "body", "embedder": "/no/such/folder"}, "cannot load the embedder"),
    ],
)
def test_mistakes_are_refused_before_anything_is_embedded(options, problem):
    with pytest.raises((OptionError, DataError), match=problem):
        train(NEW.assign(same="hello"), target="queue", **options)


def test_a_lone_column_of_texts_is_not_split_at_its_punctuation(cli, queues, tmp_path):
    texts = pd.Series([*(f"Hello; {each}" for each in TEXTS), "Hello; average"], name="body")
    texts.to_csv("lone.csv", index=False)
    assert "2 bytes" in cli(
        "train", "lone.csv", "--like", queues, "--task", "similarity", "--out", "m", "--no-report"
    )
    texts.to_csv("bare.csv", index=False, header=False)
    refusal = cli(
        "train", "bare.csv", "--no-header", "--text", "x0", "--task", "similarity", "--out", "n", code=1
    )
    assert "';' may part two columns here" in refusal


def test_a_last_text_that_reads_like_a_total_is_answered_and_progress_moves(queues, model, tmp_path):
    pd.DataFrame({"body": [*TEXTS * 2, "Average"]}).to_csv(tmp_path / "t.csv", index=False)
    shares = []
    run(Predict(), model, tmp_path / "t.csv", tmp_path / "p.parquet", progress=shares.append)
    assert (
        pd.read_parquet(tmp_path / "p.parquet").prediction[:-1].tolist()
        == [*model.predict(TEXTS).predictions] * 2
    )
    assert shares == [0.25, 0.5, 0.75, 1]


def test_like_keeps_the_columns_name_for_a_list_of_texts(queues):
    assert train(TEXTS, NEW.queue, like=queues, bytes=1).info.input_columns == ("body",)
