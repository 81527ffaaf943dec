import asyncio
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import ragmeter
from doubles.http import Reply, Server
from ragmeter.errors import InputError, JudgeFailure
from ragmeter.judge.embedded import hub
from ragmeter.judge.embedded.embedder import LocalEmbedder
from ragmeter.judge.embedded.judge import EmbeddedJudge
from ragmeter.judge.embedded.language import MULTILINGUAL_EMBEDDING_MODEL, MULTILINGUAL_MODEL, is_foreign
from ragmeter.judge.embedded.nli import NliModel
from ragmeter.judge.interface import AskClaims, AskRating, AskRelevancy, AskSupport, listening
from ragmeter.judge.settings import EmbeddedJudgeSettings

DEFAULTS = EmbeddedJudgeSettings()
GERMAN = "Der Server ist nicht erreichbar, und die Daten sind auf dem Weg."


def requests():
    source = "The museum opens at nine. Tickets cost twelve euros."
    return [
        AskClaims(question="When?", text=source),
        AskSupport(question="When?", claims=("It opens at nine.", "Entry is free."), sources=(source,)),
        AskRelevancy(question="What do tickets cost?", answer=source),
        AskSupport(question="Why?", claims=("Tickets are sold.",), sources=(source * 9, "Cats purr.")),
    ]


def test_concurrent_askers_get_the_replies_they_would_get_alone_and_hear_of_their_own_calls():
    async def ask(judge, request):
        calls = []
        with listening(calls.append):
            return await judge.ask(request), [(call.primitive, call.model, call.cost) for call in calls]

    async def together():
        judge = EmbeddedJudge(DEFAULTS)
        return await asyncio.gather(*(ask(judge, request) for request in requests()))

    alone = [asyncio.run(EmbeddedJudge(DEFAULTS).ask(request)) for request in requests()]
    assert asyncio.run(together()) == [
        (reply, [(request.primitive, DEFAULTS.model, None)]) for reply, request in zip(alone, requests(), strict=True)
    ]


def test_a_rating_fails_alone_and_asks_for_an_llm_judge():
    async def both():
        judge = EmbeddedJudge(DEFAULTS)
        rating = AskRating(question="Why?", criterion="Polite", steps=(), rubric=("no", "yes"), answer="Because.")
        return await asyncio.gather(judge.ask(rating), judge.ask(requests()[0]), return_exceptions=True)

    failure, claims = asyncio.run(both())
    assert isinstance(failure, JudgeFailure)
    assert "needs an LLM judge" in str(failure)
    assert len(claims.claims) == 2


@pytest.mark.parametrize(
    "odd",
    ["?!", "\x00", "🙂", "[SEP] [CLS]", "x" * 3000, "9" * 5000, "今日は晴れ" * 200, "\u200b"],
    ids=lambda odd: ascii(odd[:9]),
)
def test_odd_text_gets_a_reply(odd):
    async def ask():
        judge = EmbeddedJudge(DEFAULTS)
        same = await judge.ask(AskSupport(question=odd, claims=("Cats purr loudly.",), sources=(odd,)))
        other = await judge.ask(AskSupport(question="", claims=(odd,), sources=("Cats purr loudly.", " ")))
        return same.verdicts + other.verdicts, await judge.ask(AskRelevancy(question="Do cats purr?", answer=odd))

    verdicts, relevancy = asyncio.run(ask())
    assert [verdict.supported for verdict in verdicts] == [False, False]
    assert relevancy.direct < 0.5


def test_the_identity_changes_with_either_model():
    settings = [DEFAULTS, EmbeddedJudgeSettings(model="a/b"), EmbeddedJudgeSettings(embedding_model="a/b")]
    assert len({json.dumps(EmbeddedJudge(each).identity) for each in settings}) == 3


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        (GERMAN, True),
        ("Le serveur est en panne et les données sont perdues.", True),
        ("Сервер недоступен", True),
        ("服务器不可用", True),
        ("The server is down, and the data will die with it.", False),
        ("He met Ludwig von der Leyen at the café in Los Angeles and they talked for an hour.", False),
        ("os.path.join(a, b)", False),
        ("118", False),
    ],
)
def test_foreign_text_is_told_from_english(text, foreign):
    assert is_foreign(text) is foreign


def test_a_run_warns_of_foreign_text_also_when_its_replies_are_cached():
    def warned(text):
        rows = [{"user_input": "Status?", "response": text, "retrieved_contexts": [text]}]
        return any(MULTILINGUAL_MODEL in note for note in ragmeter.score(rows, metrics=["faithfulness"]).notes)

    assert [warned(GERMAN), warned(GERMAN), warned("The server is down.")] == [True, True, False]


def test_multilingual_models_get_no_warning():
    judge = EmbeddedJudge(EmbeddedJudgeSettings(model=MULTILINGUAL_MODEL, embedding_model=MULTILINGUAL_EMBEDDING_MODEL))
    judge.observe(AskClaims(question="Status?", text=GERMAN))
    assert judge.notes() == []


def test_a_run_says_that_relevancy_was_scored_directly_only_if_it_was_scored():
    def noted(metric):
        rows = [{"user_input": "Status?", "response": "It is down.", "retrieved_contexts": ["It is down."]}]
        return any("relevancy directly" in note for note in ragmeter.score(rows, metrics=[metric]).notes)

    assert [noted("answer_relevancy"), noted("answer_relevancy"), noted("faithfulness")] == [True, True, False]


def test_the_nli_model_gives_the_probabilities_that_transformers_gives():
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    far = "The key is under the mat. " + "Rain fell on the hills all day. " * 25
    pairs = [("A man plays a guitar.", "Someone sings."), (far, "The key may be lost."), ("Go.", "Stop now.")]
    ours = hub.shared(NliModel, DEFAULTS.model, "This test").infer(pairs)
    folder = hub.folder_on_disk(DEFAULTS.model)
    batch = AutoTokenizer.from_pretrained(folder)(
        *map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt"
    )
    with torch.inference_mode():
        theirs = AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits.softmax(1)[:, [1, 0]]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_embeddings_are_those_of_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = ["Hi", "Café prices rose by 3%.", "Rain fell on the hills all day. " * 25]
    ours = asyncio.run(LocalEmbedder(DEFAULTS.embedding_model).embed(texts))
    theirs = SentenceTransformer(str(hub.folder_on_disk(DEFAULTS.embedding_model))).encode(texts)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_end_of_a_long_text_counts_in_its_embedding():
    rain, cats = "Rain fell on the hills all day. " * 60, "Kittens purr and chase mice. " * 60
    both, rain_only, topic = LocalEmbedder(DEFAULTS.embedding_model).encode([rain + cats, rain, "cats"])
    assert np.linalg.norm(both) == pytest.approx(1)
    assert both @ topic > rain_only @ topic + 0.1


def test_a_model_that_is_no_nli_model_is_refused():
    with pytest.raises(InputError, match="no NLI model"):
        EmbeddedJudge(EmbeddedJudgeSettings(model=DEFAULTS.embedding_model)).load()


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither a folder nor a name"):
        LocalEmbedder(str(tmp_path / "gone")).load()


def test_without_torch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="`local` extra"):
        LocalEmbedder("some/model").load()


def test_an_nli_model_of_another_family_runs_from_a_folder(tmp_path):
    import torch
    from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    labels = {0: "ENTAILMENT", 1: "NEUTRAL", 2: "CONTRADICTION"}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = BertForSequenceClassification(BertConfig(**sizes, id2label=labels, initializer_range=0.5)).eval()
    tokenizer = AutoTokenizer.from_pretrained(hub.folder_on_disk(DEFAULTS.embedding_model))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    pair = ("A man plays a guitar.", "Someone sings.")
    with torch.inference_mode():
        expected = model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(1)[:, [0, 2]]
    np.testing.assert_allclose(NliModel(tmp_path).infer([pair]), expected, rtol=1e-4)


def in_new_process(code, hub_url):
    """The hub's client reads its address once, at import."""
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    start = "import sys\nfrom ragmeter.judge.embedded.judge import *\n"
    return subprocess.run(
        [sys.executable, "-c", start + code], env=environment | {"HF_ENDPOINT": hub_url}, capture_output=True, text=True
    )


def test_models_on_disk_load_late_silently_and_without_the_hub_or_transformers():
    EmbeddedJudge(DEFAULTS).load()
    code = """
judge = EmbeddedJudge(EmbeddedJudgeSettings())
assert "torch" not in sys.modules
judge.load()
assert "transformers" not in sys.modules
"""
    with Server() as server:
        done = in_new_process(code, server.url)
    assert (done.returncode, done.stdout, done.stderr, server.requests) == (0, "", "", [])


LOAD_UNKNOWN_MODEL = """
try:
    EmbeddedJudge(EmbeddedJudgeSettings(model="nobody/nothing")).load()
except Exception as error:
    print(type(error).__name__, error)
"""


def test_a_model_that_the_hub_lacks_is_bad_input():
    with Server() as server:
        printed = in_new_process(LOAD_UNKNOWN_MODEL, server.url).stdout
    assert printed.startswith("InputError The model `nobody/nothing` is not a folder, and the hub has no such model")


def test_a_hub_that_is_down_stops_the_run_with_a_cure():
    with Server(lambda request: Reply("down", 503)) as server:
        printed = in_new_process(LOAD_UNKNOWN_MODEL, server.url).stdout
    assert printed.startswith("CannotMeasure The model `nobody/nothing` is not on this machine")
    assert "give its path as `model`" in printed
