"""How large a gap between two settings must be before it is more than noise. benchmarks/verdicts.py checks this.

To find which settings could still be the best, each is compared, one-sidedly, with every rival (Gupta's subset
selection). The truly best one is wrongly dropped if its own runs were unlucky, or if any rival's were lucky.
Here, a higher score is always better.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special  # scipy.stats is much slower to import

ALPHA = 0.05
MAX_SEEDS = 100  # that are ever advised


@dataclass
class Gap:
    value: float
    margin: float | None = None  # half the width of its interval

    @property
    def low(self) -> float | None:
        return None if self.margin is None else self.value - self.margin

    @property
    def high(self) -> float | None:
        return None if self.margin is None else self.value + self.margin


def t_quantile(tail: float, degrees_of_freedom: np.ndarray | float) -> np.ndarray:
    """Student's t exceeds this with the probability `tail`."""
    return special.stdtrit(degrees_of_freedom, 1 - tail)


class SeedNoise:
    """For settings that were each run with several seeds, which need not be the same ones.

    Each setting keeps its own deviation. Pooling them would find smaller gaps, but a noisy setting whose few seeds
    happen to agree would then often beat the best one.
    """

    def __init__(self, scores: list[np.ndarray], least_deviation: float = 0.0) -> None:
        self.means = np.array([each.mean() for each in scores])
        self.counts = np.array([len(each) for each in scores])
        self.degrees_of_freedom = self.counts - 1
        self.deviations = np.zeros(len(scores))
        for index, each in enumerate(scores):
            if len(each) > 1:
                self.deviations[index] = max(each.std(ddof=1), least_deviation)

        has_one_seed = self.counts == 1  # such a setting is taken to be as noisy as the noisiest
        noisiest = np.argmax(np.where(has_one_seed, -1, self.deviations))
        self.deviations[has_one_seed] = self.deviations[noisiest]
        self.degrees_of_freedom[has_one_seed] = self.degrees_of_freedom[noisiest]
        self.standard_errors = self.deviations / np.sqrt(self.counts)

        self.own_tail = ALPHA / 2
        self.rival_tail = ALPHA / 2 / max(1, len(scores) - 1)  # the rivals share the other half

    def margins(self, index: int) -> np.ndarray:
        """The lead by which each rival shows this setting to be worse. The two parts add as in Banerjee's test."""
        own = t_quantile(self.own_tail, self.degrees_of_freedom[index]) * self.standard_errors[index]
        tail = self.rival_tail * max(1, self._rivals_ahead(index, own))
        rivals = t_quantile(tail, self.degrees_of_freedom) * self.standard_errors
        return np.hypot(own, rivals)

    def _rivals_ahead(self, index: int, own_margin: float) -> int:
        """Several rivals are seldom lucky at once. So if n are ahead, each may have n times the tail (Simes' test)."""
        leads = self.means - self.means[index]
        is_ahead = leads > own_margin
        t_values = np.sqrt(leads[is_ahead] ** 2 - own_margin**2) / np.maximum(self.standard_errors[is_ahead], 1e-30)
        tails = np.sort(special.stdtr(self.degrees_of_freedom[is_ahead], -t_values))
        counts = np.arange(1, len(tails) + 1)
        return int(counts[tails < counts * self.rival_tail].max(initial=0))

    def seeds_to_show(self, index: int, rival: int, lead: float) -> int | None:
        """With how many seeds each the margin would be below this lead, if means and deviations stayed as they are."""
        counts = np.arange(max(2, min(self.counts[index], self.counts[rival]) + 1), MAX_SEEDS + 1)
        own = t_quantile(self.own_tail, counts - 1) * self.deviations[index]
        rivals = t_quantile(self.rival_tail, counts - 1) * self.deviations[rival]
        enough = counts[np.hypot(own, rivals) / np.sqrt(counts) < lead]
        return int(enough[0]) if len(enough) > 0 else None

    def pair_margin(self, index: int, other: int) -> float:
        """Of Welch's 95% interval, for two settings that were chosen before their scores were seen."""
        variances = self.standard_errors[[index, other]] ** 2
        if variances.sum() == 0:
            return 0.0
        shares = variances / variances.sum()
        degrees_of_freedom = 1 / np.sum(shares**2 / self.degrees_of_freedom[[index, other]])
        return float(t_quantile(ALPHA / 2, degrees_of_freedom) * np.sqrt(variances.sum()))


class FoldNoise:
    """For settings that were all run on the same folds, and are compared fold by fold.

    Folds share training data, so their gaps vary less than independent ones would. Nadeau and Bengio (2003) allow for
    that with `overlap`, the number of scored samples over that of training samples.
    """

    def __init__(self, scores: list[np.ndarray], overlap: float, least_deviation: float = 0.0) -> None:
        self.scores = np.array(scores)
        self.means = self.scores.mean(axis=1)
        self.setting_count, self.fold_count = self.scores.shape
        self.overlap = overlap
        self.least_deviation = least_deviation

    def margins(self, index: int) -> np.ndarray:
        tail = ALPHA / max(2, self.setting_count - 1)
        return t_quantile(tail, self.fold_count - 1) * self._standard_errors(index)

    def pair_margin(self, index: int, other: int) -> float:
        return float(t_quantile(ALPHA / 2, self.fold_count - 1) * self._standard_errors(index)[other])

    def _standard_errors(self, index: int) -> np.ndarray:
        gaps = self.scores - self.scores[index]
        deviations = np.maximum(gaps.std(axis=1, ddof=1), self.least_deviation)
        return deviations * np.sqrt(1 / self.fold_count + self.overlap)


Noise = SeedNoise | FoldNoise


def beaten_by(index: int, noise: Noise) -> int | None:
    """The first rival that shows this setting to be worse, or None if it could be the best."""
    leads = noise.means - noise.means[index]
    winners = np.flatnonzero(leads > noise.margins(index))
    return int(winners[0]) if len(winners) > 0 else None
