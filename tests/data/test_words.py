import pandas as pd
import pytest

from jaxrec.data import words


def split(*texts, fewest=1):
    found = words.tokenise(pd.Series(texts, dtype="str"), fewest)
    return [[found.vocabulary[word] for word in found.word[found.text == n]] for n in range(len(texts))]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Great strings!!  Don't buy the 2nd-hand ones.", "great strings dont buy the 2nd hand ones"),
        ("音质很好，值得买。", "音 质 很 好 值 得 买"),
        ("这款iPhone很棒\n５星　ＯＫ", "这 款 iphone 很 棒 5 星 ok"),
        ("Don’t\tПЛОХО", "dont плохо"),
        ("अच्छी किताब", "अच्छी किताब"),
        ("... 👍", ""),
    ],
)
def test_words_of_any_script(text, expected):
    assert split(text) == [expected.split()]


def test_composed_and_decomposed_accents_are_one_word():
    first, second = split("Caf\u00e9", "cafe\u0301")
    assert first == second
    assert len(first) == 1


def test_empty_texts_keep_their_place():
    assert split("", "a b", None, " ", "b") == [[], ["a", "b"], [], [], ["b"]]
    assert split("") == [[]]


def test_a_column_in_several_chunks_numbers_its_texts_throughout():
    column = pd.concat([pd.Series(["a", "b b"], dtype="str"), pd.Series(["c"], dtype="str")], ignore_index=True)
    assert words.tokenise(column).text.tolist() == [0, 1, 1, 2]


def test_rare_words_are_dropped_and_the_commonest_kept(monkeypatch):
    assert split("a b c", "c b c", fewest=2) == [["b", "c"], ["c", "b", "c"]]
    monkeypatch.setattr(words, "MOST_WORDS", 1)
    assert split("a b c", "c b c") == [["c"], ["c", "c"]]
