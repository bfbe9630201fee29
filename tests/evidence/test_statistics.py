"""The estimators agree with SciPy and scikit-learn, and raise false alarms no more often than stated."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from future_onnx.evidence.predictions import Scored
from future_onnx.evidence.statistics import TEST_LEVEL, Matching, Z, share_of
from future_onnx.evidence.utility import compare


def two_groups(n_forget, n_holdout):
    return np.arange(n_forget + n_holdout) < n_forget


@pytest.mark.parametrize("decimals", [0, 6], ids=["ties", "continuous"])
def test_one_stratum_gives_the_textbook_tests(decimals):
    is_forget = two_groups(300, 700)
    values = np.random.default_rng(0).normal(0.2 * is_forget).round(decimals)
    matching = Matching(is_forget, np.zeros(1000, int))
    auc, (gap, p_value) = matching.auc(values), matching.gap(values)
    groups = values[is_forget], values[~is_forget]

    assert auc.value == pytest.approx(roc_auc_score(is_forget, values))
    z = (auc.value - 0.5) / ((auc.high - auc.value) / Z)
    assert 2 * stats.norm.sf(z) == pytest.approx(stats.mannwhitneyu(*groups, use_continuity=False).pvalue)
    assert gap == pytest.approx(stats.ks_2samp(*groups).statistic)
    assert p_value == pytest.approx(stats.kstwobign.sf(gap * np.sqrt(210)), rel=0.01)
    assert np.trapezoid(matching.roc(values, 1000), dx=0.001) == pytest.approx(auc.value, abs=0.002)


def test_a_different_mix_of_classes_is_no_signal():
    rng = np.random.default_rng(1)
    is_forget = two_groups(1000, 2000)
    classes = (rng.random(3000) < np.where(is_forget, 0.9, 0.2)).astype(int)
    values = rng.normal(2 * classes)
    auc = Matching(is_forget, classes).auc(values)
    assert roc_auc_score(is_forget, values) > 0.75
    assert auc.low < 0.5 < auc.high


def test_equal_values_are_exactly_chance():
    matching = Matching(two_groups(20, 50), np.arange(70) % 3)
    auc = matching.auc(np.ones(70))
    assert auc.low == auc.high == 0.5
    assert matching.gap(np.ones(70)) == (pytest.approx(0), 1)


@pytest.mark.parametrize(("n_forget", "n_strata", "decimals"), [(15, 2, 6), (100, 26, 6), (100, 3, 0)])
def test_both_tests_keep_their_level(n_forget, n_strata, decimals):
    rng, n_trials = np.random.default_rng(2), 600
    alarms = np.zeros(2)
    for _ in range(n_trials):
        strata = rng.integers(n_strata, size=n_forget + 200)
        values = rng.exponential(0.3 + strata).round(decimals)
        matching = Matching(two_groups(n_forget, 200), strata)
        auc = matching.auc(values)
        alarms += not auc.low <= 0.5 <= auc.high, matching.gap(values)[1] < TEST_LEVEL
    assert alarms.max() <= stats.binom.ppf(0.999, n_trials, TEST_LEVEL)


def test_share_has_wilsons_interval():
    expected = stats.binomtest(3, 40).proportion_ci(1 - TEST_LEVEL, "wilson")
    share = share_of(np.arange(40) < 3)
    assert (share.low, share.high) == pytest.approx((expected.low, expected.high))


def test_the_interval_on_lost_auc_matches_its_spread_over_samples():
    rng, losses = np.random.default_rng(3), []
    for _ in range(300):
        labels = (rng.random(400) < 0.3).astype(float)
        before = rng.normal(labels).round(1)
        before, after = (np.column_stack([-s, s]) for s in (before, before + rng.normal(0, 0.5, 400)))
        score = compare(Scored(True, labels, before, after), before, after, 0.5)
        losses.append(score.loss)
    assert score.after == pytest.approx(roc_auc_score(labels, after[:, 1]))
    claimed = np.mean([(loss.high - loss.value) / Z for loss in losses])
    assert claimed == pytest.approx(np.std([loss.value for loss in losses]), rel=0.12)


def test_regression_is_scored_by_r2():
    labels, noise = np.random.default_rng(4).normal(5, 2, (2, 100))
    before, after = labels[:, None] + 0.1, (labels + noise / 5)[:, None]
    score = compare(Scored(False, labels, before, after), before, after, 0.5)
    assert (score.before, score.after) == pytest.approx((r2_score(labels, before), r2_score(labels, after)))
