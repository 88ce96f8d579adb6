"""Headers and quotes: no row is lost or taken for something else."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cognizance import CognizanceError
from cognizance.errors import OptionError
from cognizance.tables import ColumnOptions, Decoder, Wanted, joined, read_chunks
from cognizance.tables.formats import text as text_files


def read(path, text=None, **options):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return joined(read_chunks(path, Decoder(Wanted(), ColumnOptions(**options), "optional")))


def test_a_stray_quote_is_refused_with_the_option_that_reads_all_rows(fixtures):
    with pytest.raises(OptionError, match="Best ever") as refusal:
        read(fixtures / "stray_quote.tsv")
    rows = read(fixtures / "stray_quote.tsv", **refusal.value.options)
    assert (rows.ids, rows.problems) == (list("0123456789"), {})


@pytest.mark.parametrize(
    "text",
    [
        'id,embedding_0,embedding_1,note\n1,8,0,"Best\n2,8,0,ok\n3,8,0,27"\n',
        'note\tembedding_0\tembedding_1\n"Best\t8\t0\n\nok\t8\t0\n27"\t8\t0\n',
        'text,label\n"Best ever,praise\nwhere is it,delivery\nit is 27",size\n',
        'text, label\n"Best ever, praise\nwhere is it, delivery\nit is 27", size\n',
        'text\tlabel\n"Best ever, he said\tpraise\nwhere is it\tdelivery\nit is 27"\tsize\n',
    ],
)
def test_two_stray_quotes_that_happen_to_pair_up_are_refused(text, tmp_path):
    with pytest.raises(OptionError, match="may be rows of their own"):
        read(tmp_path / "a.csv", text)
    assert len(read(tmp_path / "a.csv", quotes="none")) == 3
    assert len(read(tmp_path / "a.csv", quotes="standard")) == 1


def test_letters_of_several_lines_are_one_cell_each(tmp_path):
    texts = ["Hi,\nwhere is it?\n\nThanks, Ann", 'Hello, team\nit says "late", again', "a\nb"]
    text = pd.DataFrame({"text": texts, "label": "mail"}).to_csv(index=False)
    assert read(tmp_path / "a.csv", text).data["texts"] == texts


@pytest.mark.parametrize("cell", [r'"say \"hi\" now"', r'"\"hi\""', r'"27\""', r'"a \"\" b"'])
def test_quotes_as_spark_escapes_them_are_refused(cell, tmp_path):
    with pytest.raises(OptionError, match="Spark"):
        read(tmp_path / "a.csv", f'text,label\n{cell},a\nplain,b\n"x, y",c\n')


NOTES = st.sampled_from(["ok", "", '"Best', '27"', 'a 27" screen', '"so" it is', '"', '""', '"a"'])
CELLS = st.sampled_from(["1.5", "-2", "", "1.5", "-2"])


@settings(max_examples=300)
@given(
    st.lists(st.tuples(NOTES, CELLS, st.sampled_from([3, 4, 4, 4, 5]), st.booleans()), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([20, 1 << 20]),
)
@example([('"Best', "", 4, True), ("ok", "1.5", 3, False), ('27"', "", 4, False)], ",", 20)
def test_lines_in_are_rows_out_or_the_file_is_refused(tmp_path_factory, rows, mark, block):
    """Nothing is quoted on purpose, as when a script joins its cells with a separator."""
    lines = [mark.join(["id", "embedding_0", "note", "embedding_1"])]
    for at, (note, cell, width, gap) in enumerate(rows):
        lines += [mark.join([f"r{at}", "7", note, cell, "extra"][:width]), *[""] * gap]
    path, ids = tmp_path_factory.getbasetemp() / "lines.csv", [f"r{at}" for at in range(len(rows))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_CHARACTERS", block)
        found = read(path, "\n".join(lines), quotes="none")
        assert found.ids == ids
        assert set(found.problems) == {at for at, r in enumerate(rows) if r[2] != 4 or not r[1]}
        try:
            assert read(path).ids == ids
        except OptionError:
            assert any(note.startswith('"') for note, *_ in rows)


@settings(max_examples=100)
@given(st.lists(st.text('ab1,;"\n\\ ').map("x{}x".format), min_size=1), st.sampled_from(",;\t"))
def test_properly_quoted_texts_come_back_whole(tmp_path_factory, texts, mark):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=mark).writerows([["text", "label"], *([t, "a"] for t in texts)])
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_CHARACTERS", 20)
        assert read(path, buffer.getvalue(), quotes="standard").data["texts"] == texts


def test_a_row_of_data_is_never_the_header(fixtures):
    with pytest.raises(OptionError, match="among the columns 'x0', 'x1', 'kind'"):
        read(fixtures / "class_named_text.csv")


@pytest.mark.parametrize("title", ["Embeddings\n", "Text,draft\n\n", "Logits,May,,\n,,,\n"])
def test_a_title_is_never_the_header(title, tmp_path):
    rows = read(tmp_path / "a.csv", title + "label,embedding_0,embedding_1\ncat,1,2\n")
    assert (rows.labels, rows.data["embeddings"].tolist()) == (["cat"], [[1, 2]])


@pytest.mark.parametrize("text", ["Log, May\ntext,label\nhi,a\n", "Log\ntext\nhi\n"])
def test_a_title_may_be_as_wide_as_the_header(text, tmp_path):
    assert read(tmp_path / "a.csv", text).data == {"texts": ["hi"]}


def test_texts_without_a_header_are_refused_with_the_option(tmp_path):
    with pytest.raises(OptionError, match="no header needs header="):
        read(tmp_path / "a.csv", "a photo,image\na letter,text\n")
    assert read(tmp_path / "a.csv", header="text,label").labels == ["image", "text"]


@pytest.mark.parametrize("options", [{}, {"embeddings": "*", "label": "P001"}])
def test_a_missing_header_is_named_with_the_option_that_reads_the_file(fixtures, options):
    with pytest.raises(OptionError, match="header is missing") as refusal:
        read(fixtures / "no_header.csv", **options)
    rows = read(fixtures / "no_header.csv", **refusal.value.options)
    frame = pd.read_csv(fixtures / "no_header.csv", header=None)
    assert rows.labels == frame[0].tolist()
    np.testing.assert_allclose(rows.data["embeddings"], frame[[1, 2]], 1e-6)


@pytest.mark.parametrize(
    "text", ["0.5,1.5,a\n2,3,b\n", "0,5;1,5;a\n\n2;3;b\n", "0.5\t1.5\ta\n2\t3\tb"]
)
def test_a_given_header_takes_any_separator(text, tmp_path):
    rows = read(tmp_path / "a.csv", text, header="embedding_*,label")
    assert (rows.labels, rows.data["embeddings"].tolist()) == (["a", "b"], [[0.5, 1.5], [2, 3]])


@pytest.mark.parametrize("names", [range(9), np.arange(400, 404.5, 0.5)])
def test_columns_may_be_named_after_positions_or_wavelengths(names, tmp_path):
    text = pd.DataFrame(np.eye(9), columns=names).to_csv(index=False)
    assert (read(tmp_path / "a.csv", text, embeddings="*").data["embeddings"] == np.eye(9)).all()


def test_an_unnamed_column_is_ignored(fixtures):
    rows, clean = read(fixtures / "unnamed_column.csv"), read(fixtures / "clean.csv")
    assert (rows.labels, rows.problems) == (clean.labels, {})
    assert (rows.data["embeddings"] == clean.data["embeddings"]).all()


def test_an_unnamed_column_does_not_hide_a_shifted_row(tmp_path):
    rows = read(tmp_path / "a.csv", "text,label,\nhi,a,\nhi,a\nhi,a,note\nhi, there,a,\n")
    assert list(rows.problems) == [3]


def test_an_unknown_kind_of_quotes_is_refused(fixtures):
    with pytest.raises(CognizanceError, match="standard or none"):
        read(fixtures / "clean.csv", quotes="single")
