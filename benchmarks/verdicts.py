"""A seeded simulation of sweeps: how often the leaderboard calls the best setting worse, and which gaps it finds."""

from itertools import product

import numpy as np
from measure import main, row

from plainloop.reports.gaps import FoldNoise, SeedNoise, beaten_by

SETTINGS = (2, 3, 5, 12, 50)
SEEDS = (2, 3, 5, 10)


def noise_patterns(count):
    """Each setting's deviation. The first is the setting that is judged."""
    places = np.arange(count)
    return {
        "equal": np.ones(count),
        "the best 10 times as noisy": np.where(places == 0, 10.0, 1.0),
        "the best 10 times as steady": np.where(places == 0, 1.0, 10.0),
        "a third 10 times as noisy": np.where(places >= count - max(1, count // 3), 10.0, 1.0),
        "spread over a factor of 100": np.roll(np.geomspace(0.1, 10, count), count // 2),
    }


def called_worse(means, deviations, seeds, sweeps, shared=0.0, step=0.0):
    """The share of sweeps in which the first setting is. `shared` is the deviation of what a seed adds to them all."""
    random = np.random.default_rng([len(means), seeds])
    count = 0
    for _ in range(sweeps):
        scores = random.normal(means, deviations, (seeds, len(means))).T + random.normal(0, shared, seeds)
        if step:
            scores = (scores / step).round() * step
        count += beaten_by(0, SeedNoise(list(scores), step / 2)) is not None
    return count / sweeps


def guarantee(arguments):
    """Percent of sweeps that call the best setting worse, when all others tie with it: the hardest case."""
    row("noise", "highest, own noise", "at settings, seeds", "with shared noise", "in whole samples")
    for pattern in noise_patterns(2):
        cells = []
        for options in ({}, {"shared": 2.0}, {"step": 1.0}):
            rates = {}
            for count, seeds in product(SETTINGS, SEEDS):
                deviations = noise_patterns(count)[pattern]
                rates[count, seeds] = called_worse(np.full(count, 0.3), deviations, seeds, arguments.sweeps, **options)
            cells.append(100 * max(rates.values()))
            if not options:
                cells.append(max(rates, key=rates.get))
        row(pattern, *cells)


def power(arguments):
    """Percent of sweeps that find a gap to 95% (deviation 0.64), among 12 settings with three seeds each."""
    row("setting", "the other ten are like it", "like the best", "spread between", "spread, with shared noise")
    for mean, deviation in [(77, 3.7), (10, 3.7)]:
        rates = []
        spread = np.linspace(0, 1, 10)
        for nearness, shared in [(np.zeros(10), 0), (np.ones(10), 0), (spread, 0), (spread, 0.5)]:
            nearness = np.array([0, 1, *nearness])
            means = mean + nearness * (95 - mean)
            deviations = np.sqrt((deviation + nearness * (0.64 - deviation)) ** 2 - shared**2)
            rates.append(100 * called_worse(means, deviations, 3, arguments.sweeps, shared))
        row(f"{mean}% ({deviation})", *rates)


def smallest_gaps(arguments):
    """The gap, in deviations, that is found in 80% of sweeps, if one setting leads and all are equally noisy."""
    row("settings", *(f"{seeds} seeds" for seeds in SEEDS))
    for count in (2, 4, 12, 50):
        gaps = []
        for seeds in SEEDS:
            low, high = 0.5, 1000.0
            while high / low > 1.02:
                gap = (low * high) ** 0.5
                means = np.where(np.arange(count) == 1, gap, 0)
                if called_worse(means, np.ones(count), seeds, arguments.sweeps // 4) >= 0.8:
                    high = gap
                else:
                    low = gap
            gaps.append(f"{high:.3g}")
        row(count, *gaps)


def folds(arguments):
    """Percent of sweeps that call the best of tied settings worse, if folds are correlated as the correction says."""
    row("settings", "3 folds", "5 folds", "10 folds")
    random = np.random.default_rng(0)
    for count in SETTINGS:
        rates = []
        for fold_count in (3, 5, 10):
            overlap = 1 / (fold_count - 1)
            wrong = 0
            for _ in range(arguments.sweeps):
                luck_with_this_data = random.normal(0, overlap**0.5, (count, 1))
                scores = luck_with_this_data + random.normal(0, 3, fold_count) + random.normal(size=(count, fold_count))
                wrong += beaten_by(0, FoldNoise(list(scores), overlap)) is not None
            rates.append(100 * wrong / arguments.sweeps)
        row(count, *rates)


if __name__ == "__main__":
    main({part.__name__: part for part in (guarantee, power, smallest_gaps, folds)}, sweeps=4000)
