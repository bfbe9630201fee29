"""No cell or id gets into an error, its chain, a notice or a repr."""

import io
import traceback

import pandas as pd
import polars as pl
import pytest

from future_onnx.errors import BadData
from tests.tables.cases import model, pipeline, request, table, with_ids

WORD, NUMBER = "Xanadu", "73519"
PEOPLE = with_ids(table())
HEADER, BODY = PEOPLE[:30].to_csv(index=False).split("\n", 1)
ROW = f"{WORD},40,{NUMBER},0.5,3,1,0"

FAULTY = {
    "word for a number": f"{HEADER}\n{BODY}1,40,{WORD},0.5,3,1,0\n",
    "unknown label": f"{HEADER}\n{BODY}1,40,2,0.5,3,1,{WORD}\n",
    "long row": f"{HEADER}\n{BODY}{ROW},{WORD}\n",
    "short row": f"{HEADER}\n{BODY}{WORD},{NUMBER}\n",
    "stray quote": f'{HEADER}\n{BODY}"{WORD}"x",40,{NUMBER},0.5,3,1,0\n',
    "open quote": f'{HEADER}\n"{ROW}\n{BODY}',
    "no header": f"{ROW},{WORD},4\n" * 3,
    "no header, one row of words": f"{WORD},b,c,d,e,f,g,h\n",
    "no header, a word above numbers": f"{WORD},{WORD}\n1,a\n2,b\n",
    "no header, a cell like a name": f"{WORD},y,{NUMBER}\nb,n,2\n",
    "ids for rows": f"{WORD}\n1\n2\n",
    "JSON": f'{{"name": "{WORD}", "balance": {NUMBER}}}\n',
}


def assert_private(error):
    chain = [error]
    while chain[-1].__context__:
        chain.append(chain[-1].__context__)
    shown = "".join(traceback.format_exception(error)) + repr(chain)
    assert WORD not in shown
    assert NUMBER not in shown


@pytest.mark.parametrize("fault", FAULTY)
@pytest.mark.parametrize("make_model", [model, pipeline])
def test_faulty_files(make_model, fault):
    with pytest.raises(BadData) as caught:
        request(make_model(), forget=io.StringIO(FAULTY[fault]))
    assert_private(caught.value)


@pytest.mark.parametrize(
    "sources",
    [
        {"forget": pd.read_csv(io.StringIO(f"{ROW},9,9\n{ROW},8,8\n"))},
        {"forget": pl.LazyFrame({"age": [WORD]}).cast(pl.Float64)},
        {"forget": PEOPLE[:2].assign(age=[[WORD], [NUMBER]])},
        {"forget": pl.from_pandas(PEOPLE[:2]).with_columns(age=[WORD])},
        {"forget": PEOPLE[:2].assign(balance=float(NUMBER)), "data": PEOPLE},
        {"forget": f"{WORD}.csv"},
        {"forget_ids": WORD, "data": PEOPLE},
        {"forget_ids": [WORD], "data": PEOPLE},
        {"forget_ids": [WORD, "00001"], "data": PEOPLE},
    ],
    ids=range(9),
)
def test_faulty_requests(sources):
    with pytest.raises(BadData) as caught:
        request(model(), **sources)
    assert_private(caught.value)


def test_results():
    text = f"{WORD},40,{NUMBER},0.5,3,1,0\nb,41,2,0.5,3,1,1\n"
    found = request(model(), forget=io.StringIO(text))
    assert found.forget.columns[1][0] == float(NUMBER)
    assert WORD not in repr(found) + str(found.binding)
    assert NUMBER not in repr(found) + str(found.binding)
