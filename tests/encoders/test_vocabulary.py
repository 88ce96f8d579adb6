import pytest
from hypothesis import given
from hypothesis import strategies as st

from cognizance import CognizanceError, CognizanceWarning, Recognizer
from cognizance.encoders.coverage import MULTILINGUAL_ENCODER
from cognizance.encoders.tokenizers import TransformersTokenizer
from cognizance.encoders.vocabulary import Vocabulary

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FOREIGN = [
    "ตั้งปลุก iPhone 7 โมงเช้า",
    "Samsung Galaxy ราคาเท่าไหร่",
    "ነገ ጠዋት 7 ሰዓት ቀስቅሰኝ Alexa",
    "我的iPhone坏了 🙂",
    "订单 12345",
    "明日の天気は?",
    "내일 7시에 깨워줘",
    "разбуди меня в 7",
    "отменить Netflix",
    "ξύπνα με στις 7",
    "هل ستمطر غدا",
    "מה מזג האוויר",
    "पुराना id नहीं खुल रहा है",
]
READABLE = [
    "wake me up 🙂🙂🙂🙂🙂🙂🙂🙂🙂🙂🙂🙂",
    "12345",
    "a naïve café \N{EM DASH} £5",
    "how do you say спасибо",
    "weather in 北京",
    "5 \N{GREEK SMALL LETTER MU}g of vitamin D",
    "help ¯\\_(ツ)_/¯",
    "Où est la gare?",
]


def reader(name):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt"])
    tokenizer = TransformersTokenizer(AutoTokenizer.from_pretrained(folder), 32)
    vocabulary = Vocabulary(tokenizer)
    return lambda texts: [vocabulary.reads(tokens) for tokens in tokenizer.split(texts)]


@pytest.fixture(scope="module", params=[MINILM, "FacebookAI/roberta-base"])
def english(request):
    return reader(request.param)


def test_an_english_vocabulary_reads_only_texts_that_are_mostly_latin(english):
    assert english(FOREIGN + READABLE) == [False] * len(FOREIGN) + [True] * len(READABLE)


def test_a_multilingual_vocabulary_reads_them_all():
    assert all(reader(MULTILINGUAL_ENCODER)(FOREIGN + READABLE))


def test_only_the_part_that_the_model_gets_is_judged(english):
    latin, thai = "will it rain " * 20, "ฝนจะตกไหม "
    assert english([latin + thai * 99, thai * 40 + latin * 9]) == [True, False]


@given(st.text(st.characters(categories=["Nd", "So", "Po", "Zs"]), max_size=8))
def test_digits_and_symbols_change_nothing(english, extra):
    assert english([f"wake me up {extra}", f"разбуди меня {extra}"]) == [True, False]


@pytest.mark.parametrize("method", ["fit", "fit_calibrate"])
def test_fit_refuses_a_script_that_the_encoder_lacks(method):
    texts = [f"{text} {at}" for at in range(4) for text in FOREIGN]
    with pytest.raises(
        CognizanceError, match=f"52 of the 52 .*multilingual.*{MULTILINGUAL_ENCODER}"
    ):
        getattr(Recognizer(), method)(texts=texts, labels=["a", "b"] * 26)


def test_a_few_such_texts_are_left_out_and_never_get_a_class(queries):
    texts, labels = queries
    with pytest.warns(CognizanceWarning, match="cannot read 2 of the 80 training texts"):
        recognizer = Recognizer("max_softmax").fit(
            texts=FOREIGN[:2] + texts[2:80], labels=labels[:80]
        )
    recognizer.calibrate(texts=texts[80:160])
    foreign = [*FOREIGN, "ตั้งปลุกตอนเช้าพรุ่งนี้ set an alarm", "\N{FULLWIDTH LATIN SMALL LETTER A} 5"]
    assert set(recognizer.explain(texts=foreign).objection) == {"no known word"}
    assert recognizer.decide(texts=foreign).label.tolist() == [None] * len(foreign)
