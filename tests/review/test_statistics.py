from collections import Counter

import pytest
from scipy.stats import binomtest, chisquare

from uncut.review import sampling, statistics


@pytest.mark.parametrize(
    ("rate", "confidence", "size"),
    [(0.02, 0.95, 149), (0.005, 0.95, 598), (0.02, 0.99, 228), (0.9, 0.99, 2), (0.99, 0.5, 1)],
)
def test_sample_size(rate, confidence, size):
    assert sampling.sample_size(rate, confidence) == size


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999999])
@pytest.mark.parametrize(
    ("found", "trials"),
    [(0, 1), (1, 1), (0, 149), (3, 149), (300, 598), (9990, 10_000), (1, 10**6)],
)
def test_bounds_agree_with_scipy(found, trials, confidence):
    two_sided = binomtest(found, trials).proportion_ci(confidence)
    one_sided = binomtest(found, trials, alternative="less").proportion_ci(confidence)
    interval = statistics.exact_interval(found, trials, confidence)
    assert interval == pytest.approx(tuple(two_sided), abs=1e-10)
    bound = statistics.upper_bound(found, trials, confidence)
    assert bound == pytest.approx(one_sided.high, abs=1e-10)


def test_kappa_discounts_agreement_by_chance():
    # By hand: raw 35/50, chance (25 * 30 + 25 * 20) / 2500 = 0.5, so kappa is 0.2 / 0.5.
    table = {("y", "y"): 20, ("y", "n"): 5, ("n", "y"): 10, ("n", "n"): 15}
    verdicts = [{"a": a, "b": b} for a, b in Counter(table).elements()]
    found = statistics.agreement([*verdicts, {"a": "y"}])
    assert (found.trials, found.raw, found.kappa) == (50, 0.7, pytest.approx(0.4))
    unanimous = statistics.agreement([{"a": "n", "b": "n"}] * 3)
    assert (unanimous.raw, unanimous.kappa) == (1, None)


def test_a_draw_is_uniform_and_depends_only_on_the_seed_and_the_keys():
    keys = [f"{number:032x}" for number in range(20)]
    assert sampling.draw(keys, 5, 7) == sampling.draw(reversed(keys), 5, 7)
    drawn = Counter(key for seed in range(2000) for key in sampling.draw(keys, 5, seed))
    assert chisquare([drawn[key] for key in keys]).pvalue > 0.01
