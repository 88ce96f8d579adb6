"""A spreadsheet's row of totals, under a table that is learnt from."""

import numpy as np
import pandas as pd
import pytest


def rows(n, seed):
    y = np.arange(n) % 2
    values = np.random.default_rng(seed).normal(size=(n, 4)) + 5 * np.eye(4)[y]
    return pd.DataFrame(values).add_prefix("embedding_").assign(label=np.array(["a", "b"])[y])


def with_footer(frame, *summaries):
    return pd.concat([frame, frame.drop(columns="label").agg(list(summaries))]).round(2)


@pytest.mark.parametrize("summaries", [["sum"], ["sum", "mean"], ["mean", "sum"]])
@pytest.mark.parametrize("options", [[], ["--table"]])
def test_a_total_never_sets_the_cutoff(cli, summaries, options):
    rows(40, 0).to_csv("train.csv", index=False)
    with_footer(rows(60, 1), *summaries).drop(columns="label").to_csv("held.csv", index=False)
    result = cli("fit", "train.csv", "--calibration", "held.csv", "-o", "m.cog", *options)
    assert result.status == 2
    assert f"held.csv: Row {61 + summaries.index('sum')} is the sum" in " ".join(result.err.split())


def test_a_last_row_that_is_merely_far_out_is_read(cli):
    frame = rows(60, 0)
    frame.iloc[-1, :4] = 150.0
    frame.to_csv("train.csv", index=False)
    assert "60 used" in cli("fit", "train.csv", "-o", "m.cog").err
