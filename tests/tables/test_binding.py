"""Columns and labels go where they belong, or the user is asked."""

import io

import numpy as np
import pytest

from future_onnx.errors import BadData, BadUsage
from future_onnx.tables import Misfit, read_rows
from tests.tables.cases import assert_holds, fit, model, pair, pipeline, raw_table, request, table, with_ids
from tests.zoo.tables import COLUMNS

TABLE = table()
ROWS = TABLE[:60]


@pytest.mark.parametrize("name", ["label", "Target", "y", "churned"])
def test_the_label_is_found(name):
    found = request(model(), forget=ROWS.rename(columns={"label": name}))
    assert_holds(found.forget, ROWS)
    assert (found.binding.columns, found.binding.label, found.binding.by) == (COLUMNS, name, "order")


def test_a_named_label_may_come_first():
    frame = ROWS[["label", *COLUMNS]]
    assert_holds(request(model(), forget=frame).forget, ROWS)
    frame = frame.rename(columns={"label": "churned"})
    assert_holds(request(model(), forget=frame, label="churned").forget, ROWS)
    with pytest.raises(BadData, match="--label"):
        request(model(), forget=frame)


def test_y_beside_x_is_a_coordinate():
    frame = ROWS.set_axis(["x", "y", "z", "w", "v", "kind"], axis=1)
    assert_holds(request(model(), forget=frame).forget, ROWS)


def test_labels_may_be_absent():
    for frame in ROWS[list(COLUMNS)], with_ids(ROWS[list(COLUMNS)]), ROWS.assign(label=np.nan):
        found = request(model(), forget=frame)
        assert found.forget.labels is None
        assert found.binding.columns == COLUMNS


def test_an_id_column_needs_no_flag():
    found = request(model(), forget=with_ids(ROWS))
    assert_holds(found.forget, ROWS)
    assert "id: customer_id" in str(found.binding)


def test_a_code_with_id_in_its_name_stays_a_feature():
    frame = with_ids(ROWS).rename(columns={"region": "region_id"})
    assert_holds(request(model(), forget=frame).forget, ROWS)


def test_a_spare_number_is_asked_about():
    frame = ROWS.assign(score=0.5)
    with pytest.raises(BadData, match=r"has 6 columns beside label.*takes 5.*--ignore.*--features"):
        request(model(), forget=frame)
    assert request(model(), forget=frame, ignore=("score",)).binding.ignored == ("score",)
    assert_holds(request(model(), forget=frame.iloc[:, ::-1], features=COLUMNS).forget, ROWS)


def test_an_unencoded_feature_is_not_dropped_to_make_room():
    with pytest.raises(BadData, match="row 1: region is not a number"):
        request(model(), forget=raw_table()[:60].rename(columns={"label": "churned"}))


def test_tables_are_aligned_by_header():
    shuffled = ROWS.iloc[:, ::-1].rename(columns=str.title).assign(ticket=7)
    assert_holds(request(model(), forget=shuffled, retain=TABLE[60:]).forget, ROWS)
    with pytest.raises(BadData, match="--forget lacks usage, which --retain has"):
        request(model(), forget=ROWS.drop(columns="usage"), retain=TABLE[60:])


def test_headerless_columns_go_by_number():
    text = with_ids(ROWS[["label", *COLUMNS]]).to_csv(index=False, header=False)
    assert_holds(request(model(), forget=io.StringIO(text), id_column="1", label="2").forget, ROWS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "churn"}, "--label names churn"),
        ({"ignore": ("agee",)}, "--ignore names agee"),
        ({"id_column": "customer"}, "--id-column names customer"),
        ({"features": COLUMNS[:4]}, "names 4 columns, and the model has 5"),
        ({"features": ("age",) * 5}, "twice"),
        ({"features": COLUMNS, "label": "age"}, "so does --label"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((BadData, BadUsage), match=message):
        request(model(), forget=ROWS, **options)


def test_a_repeated_name_is_refused_where_it_matters():
    with pytest.raises(BadData, match="columns 5 and 6 are both called label"):
        request(model(), forget=ROWS.rename(columns={"region": "label"}))


def test_named_inputs_bind_by_name():
    frame = raw_table()
    given = with_ids(frame.iloc[:, ::-1]).rename(columns={"age": " Age", "label": "outcome"})
    found = request(pipeline(), forget=given.assign(outcome=np.where(frame.label, "leaves", "stays")))
    assert (found.binding.by, found.binding.label, found.binding.verified) == ("name", "outcome", True)
    assert [column.tolist() for column in found.forget.columns[:5]] == [frame[c].tolist() for c in COLUMNS]
    np.testing.assert_array_equal(found.forget.labels, 1 - frame.label)  # "leaves" sorts first
    assert (pipeline().predict(found.forget.columns).decisions == found.forget.labels).mean() > 0.95
    with pytest.raises(BadData, match="lacks usage, which the model reads"):
        request(pipeline(), forget=frame.drop(columns="usage"))


@pytest.mark.parametrize("words", [("no", "YES"), ("FALSE", " true"), ("0,0", "1,0")])
def test_plain_words_for_two_classes(words):
    frame = ROWS[ROWS.label == 1]
    assert_holds(request(model(), forget=frame.assign(label=words[1])).forget, frame)
    assert_holds(request(model(), forget=ROWS.assign(label=np.take(words, ROWS.label))).forget, ROWS)


@pytest.mark.parametrize("names", [["basic", "plus", "premium"], [1, 2, 3], [-1, 2, 10]])
def test_unnamed_classes_take_sorted_labels(names):
    numbered = table("multiclass")
    frame = numbered.assign(label=np.take(names, numbered.label))
    found = request(model("multiclass"), forget=frame[:1], retain=frame[1:])
    assert_holds(found.forget, numbered[:1])
    assert_holds(found.retain, numbered[1:])
    assert any("sorted order" in notice for notice in found.notices)
    with pytest.raises(BadData, match="numbered 0 to 2"):
        request(model("multiclass"), forget=frame[numbered.label == 2])


def test_sorted_labels_must_be_borne_out():
    frame = table("multiclass")
    with pytest.raises(Misfit, match="sorted order"):
        request(
            model("multiclass"), forget=frame.assign(label=np.take(["low", "mid", "top"][::-1], frame.label))
        )


def test_classes_in_the_file_are_used():
    frame = TABLE.assign(label=TABLE.label * 5 + 2)
    coded = fit(frame, format="onnx")
    assert_holds(request(coded, forget=frame.astype(float)).forget, TABLE)
    with pytest.raises(BadData, match="row 1: label is not one of the model's 2 classes"):
        request(coded, forget=TABLE)


def test_regression_labels_are_values():
    frame = table("regression")
    found = request(model("regression"), forget=pair(frame))
    assert_holds(found.forget, frame)
    assert found.binding.verified
    with pytest.raises(BadData, match="row 3: label is empty"):
        request(model("regression"), forget=frame.assign(label=frame.label.mask(frame.index == 2)))


def test_rows_to_predict_are_never_held_back():
    frame = TABLE.assign(label="unknown", age=TABLE.balance, balance=TABLE.age)
    rows, binding = read_rows(model(), frame)
    assert (len(rows), rows.labels, binding.verified) == (len(TABLE), None, False)
    assert "each other's thresholds" in binding.reason
