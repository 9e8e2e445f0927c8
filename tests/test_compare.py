"""The leaderboard's statistics and outputs, on made-up run folders."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import command, error_of, read_csv, write
from scipy import stats

from plainloop.reports import sweep_plots
from plainloop.reports.gaps import SeedNoise, beaten_by


def made_up(lr, scores, monitor="val/accuracy", fold=None, status="finished", first_seed=0, keys=None, **origin):
    origin = {"inputs": "i", "targets": "t", "split": f"s{fold}", "precision": "fp32", "loop": "1"} | origin
    for seed, score in enumerate(scores, first_seed):
        folder = Path("runs", str(len(list(Path("runs").glob("*")))))
        trainer = {"monitor": monitor, "monitor_mode": "min" if monitor == "val/mae" else "max"}
        config = {"seed": seed, "name": folder.name, "optimizer": {"lr": lr, "momentum": 0.9}}
        config |= {"data": {"fold": fold}, "trainer": trainer} | (keys or {})
        write(folder / "config.yaml", yaml.safe_dump(config))
        metrics = {"test/accuracy": score}
        if monitor:
            metrics = {monitor: score, monitor.replace("val", "test"): score - 0.4321, "val/loss": 1 - score}
        content = {"format": 1, "status": status, "metrics": metrics, "monitor": monitor, "parameters": 12345}
        content |= {"samples": {"train": 400, "val": 100, "test": 200}, "seconds": 10 + seed}
        content |= {"fingerprints": origin | {"code": {"loop.py": origin["loop"]}}, "provenance": origin}
        write(folder / "result.json", json.dumps(content))
        write(folder / "metrics.jsonl", json.dumps({"epoch": 1, "step": 1, "train/loss": 1} | metrics) + "\n")


def compared(options=""):
    output = command(f"compare runs=runs {options}")
    return read_csv("runs/comparison.csv"), output


def numbers(row, *keys):
    return [float(row[key]) for key in keys]


SCORES = {0.1: [0.951, 0.947, 0.958, 0.955], 0.2: [0.941, 0.954, 0.936], 0.3: [0.774, 0.731, 0.805]}


def test_statistics_equal_scipys_and_only_the_leader_shows_a_test_score():
    for lr, values in reversed(SCORES.items()):
        made_up(lr, values, first_seed=round(100 * lr))  # no seed is shared
    table, output = compared()
    assert list(table[0])[:3] == ["rank", "optimizer.lr", "metric"]
    for row, values in zip(table, SCORES.values()):
        interval = stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))
        found = numbers(row, "n", "mean", "std", "ci95_low", "ci95_high")
        assert found == pytest.approx([len(values), np.mean(values), np.std(values, ddof=1), *interval])
    for row, lr, tail in zip(table[1:], (0.2, 0.3), (0.0125, 0.025)):  # both rivals are ahead of the last
        gap = np.mean(SCORES[lr]) - np.mean(SCORES[0.1])
        own, leaders = stats.t.isf(0.025, 2) * stats.sem(SCORES[lr]), stats.t.isf(tail, 3) * stats.sem(SCORES[0.1])
        margin = np.hypot(own, leaders)
        assert numbers(row, "gap", "gap_low", "gap_high") == pytest.approx([gap, gap - margin, gap + margin])
    assert [row["verdict"] for row in table] == ["leader", "could be best", "worse"]
    everything = output + "".join(path.read_text("utf-8") for path in Path("runs").glob("comparison.*"))
    assert "0.5206" in everything and "0.5115" not in everything and "seed noise on this split" in output


def test_the_advised_number_of_seeds_is_the_least_that_settles_it():
    def with_seeds(count, mean):
        spread = np.linspace(-1, 1, count)
        return list(map(float, mean + 0.01 * spread / spread.std(ddof=1)))

    def verdict(count):
        shutil.rmtree("runs", ignore_errors=True)
        made_up(0.1, with_seeds(count, 0.9123)), made_up(0.2, with_seeds(count, 0.9))
        return compared()[0][1]

    advised = int(verdict(3)["seeds_to_settle"])
    assert [verdict(advised - 1)["verdict"], verdict(advised)["verdict"]] == ["could be best", "worse"]


@pytest.mark.parametrize("deviations", [[1, 1], [10, 1], [1] * 12, [10] + [1] * 11, [1] * 8 + [10] * 4])
@pytest.mark.parametrize("seeds", [2, 5])
def test_the_best_of_tied_settings_is_rarely_called_worse(deviations, seeds):
    sweeps = np.random.default_rng(0).normal(0, deviations, (400, seeds, len(deviations)))
    wrong = [beaten_by(0, SeedNoise(list(scores.T))) is not None for scores in sweeps]
    assert np.mean(wrong) <= 0.05


def test_three_seeds_find_a_large_gap_among_twelve_settings():
    sweeps = np.random.default_rng(0).normal([77] * 11 + [95], [3.7] * 11 + [0.64], (400, 3, 12))
    assert np.mean([beaten_by(0, SeedNoise(list(scores.T))) is not None for scores in sweeps]) >= 0.9


@pytest.mark.parametrize("monitor", ["val/accuracy", "val/mae"])
def test_several_rivals_together_show_what_one_alone_cannot(monitor):
    sign = 1 if monitor == "val/accuracy" else -1

    def verdict_with(rivals):
        shutil.rmtree("runs", ignore_errors=True)
        for number in range(8):
            mean = 0.5 + sign * (0.2 if number < rivals else 0)
            made_up(number + 1, [mean - 0.0031, mean + 0.0031], monitor)
        return compared()[0][-1]["verdict"]

    assert (verdict_with(1), verdict_with(3)) == ("could be best", "worse")


def test_seeds_that_agree_by_chance_are_not_taken_for_zero_noise():
    made_up(0.1, [0.91, 0.91, 0.91]), made_up(0.2, [0.90, 0.90, 0.90])
    assert [row["verdict"] for row in compared()[0]] == ["leader", "could be best"]


def test_one_seed_tells_nothing_alone_and_silences_nothing():
    made_up(0.1, [0.96]), made_up(0.2, [0.2])
    assert [row["verdict"] for row in compared()[0]] == ["leader", "cannot be told: one seed"]
    made_up(0.3, SCORES[0.1]), made_up(0.4, SCORES[0.3])
    table, output = compared()
    assert [row["verdict"] for row in table] == ["leader", "could be best", "worse", "worse"]
    assert [row["beaten_by"] for row in table] == ["", "", "2", "1"] and "worse than rank 2" in output


def test_test_scores_columns_and_a_baseline_reach_every_output():
    for lr, values in SCORES.items():
        made_up(lr, values, keys={"model": {"hidden": [8, round(10 * lr)]}})
    table, output = compared("test=all baseline=model.hidden=[8,2],optimizer.lr=2e-1 columns=val/loss,parameters")
    for row, values in zip(table, SCORES.values()):
        expected = [np.mean(values) - 0.4321, 1 - np.mean(values), np.std(values, ddof=1), 12345]
        assert numbers(row, "test", "val/loss", "val/loss std", "parameters") == pytest.approx(expected)
    welch = stats.ttest_ind(SCORES[0.3], SCORES[0.2], equal_var=False).confidence_interval()
    for name in ("val/accuracy vs baseline", "test/accuracy vs baseline"):
        assert numbers(table[2], f"{name} low", f"{name} high") == pytest.approx(welch)
    assert "0.5116 ± 0.0093" in output and "12,345" in output

    header, *body = [line.split(" & ") for line in Path("runs/comparison.tex").read_text().splitlines() if "&" in line]
    assert header[3:7] == ["val/accuracy", "test/accuracy", "val/loss", "parameters"]
    assert body[0][3:6] == [rf"\textbf{{{mean} $\pm$ 0.005}}" for mean in ("0.953", "0.521", "0.047")]
    assert body[1][3] == r"0.944 $\pm$ 0.009" and body[1][7] == "baseline" and body[2][7].startswith("$-$0.174 ($-$")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("baseline=optimizer.lr=5", "optimizer.lr is 0.1, 0.2"),
        ("baseline=optimizer.momentum=0.9", "fits 2 settings. Add optimizer.lr"),
        ("baseline=optimiser.lr=0.1", "Did you mean optimizer.lr?"),
        ("baseline=sgd", "as in baseline=optimizer=sgd"),
        ("baseline=optimizer.lr=[", "no setting has these values"),
        ("columns=val/los", "Did you mean val/loss?"),
        ("test=true", "test=all"),
        ("colums=seconds", "Did you mean columns?"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(options, message):
    made_up(0.1, [0.9]), made_up(0.2, [0.8])
    assert message in error_of(compared, options)
    assert not list(Path("runs").glob("comparison*"))


def test_swept_files_are_shown_by_name_and_a_moved_one_still_pools():
    for seed, (path, inputs) in enumerate([("a/x.csv", "1"), ("moved.csv", "1"), ("b/x.csv", "2")]):
        made_up(0.1, [0.9], first_seed=seed, keys={"data": {"path": str(Path(path).absolute())}}, inputs=inputs)
    table, output = compared("baseline=data.path=b/x.csv")
    assert [(row["data.path"], row["n"]) for row in table] == [("a/x.csv", "2"), ("b/x.csv", "1")]
    assert "(inputs)" not in output and "not pooled" not in output


def test_a_key_named_like_a_column_keeps_both():
    made_up(0.1, [0.9, 0.8], keys={"n": 7}), made_up(0.1, [0.5], keys={"n": 8})
    assert [(row["config.n"], row["n"]) for row in compared()[0]] == [("7", "2"), ("8", "1")]


@pytest.mark.draws
def test_numeric_keys_get_lines_on_a_fitting_axis_and_a_heat_map(monkeypatch):
    drawn = {}
    finish = sweep_plots._finish
    monkeypatch.setattr(
        sweep_plots, "_finish", lambda axes, name, text: finish(drawn.setdefault(name, axes), name, text)
    )
    for lr, width in product([0.001, 0.01, 0.1], [10, 20, 30, 40]):
        made_up(lr, [lr + width / 100, lr + width / 100 + 0.02], keys={"width": width})
    compared()
    assert (drawn["optimizer.lr"].get_xscale(), drawn["width"].get_xscale()) == ("log", "linear")
    lines = {bars.get_label(): bars.lines[0].get_ydata() for bars in drawn["width"].containers}
    assert list(lines) == ["lr=0.001", "lr=0.01", "lr=0.1"]
    assert list(lines["lr=0.1"]) == pytest.approx([0.21, 0.31, 0.41, 0.51])
    cells = np.asarray(drawn["optimizer.lr-width"].collections[0].get_array())
    assert cells == pytest.approx(np.add.outer([0.001, 0.01, 0.1], [0.11, 0.21, 0.31, 0.41]))
    for name, axes in drawn.items():
        pdf = Path(f"runs/comparison-{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        if axes.get_legend():
            assert axes.get_legend().get_window_extent().y1 < axes.xaxis.label.get_window_extent().y0


def test_lost_jobs_rank_their_setting_last_and_errors_rank_upwards():
    made_up(0.1, [3, 4], "val/mae"), made_up(0.2, [2, 3], "val/mae"), made_up(0.3, [1], "val/mae")
    made_up(0.3, [0], "val/mae", status="diverged", first_seed=1), made_up(0.4, [0], "val/mae", status="failed")
    table = [[row[key] for key in ("rank", "optimizer.lr", "n", "failed", "diverged")] for row in compared()[0]]
    assert table == [
        ["1", "0.2", "2", "0", "0"],
        ["2", "0.1", "2", "0", "0"],
        ["3", "0.3", "1", "0", "1"],
        ["", "0.4", "0", "1", "0"],
    ]


@pytest.mark.parametrize("difference", ["inputs", "targets", "split", "precision", "loop"])
def test_runs_of_different_origin_are_not_pooled(difference):
    made_up(0.1, [0.8, 0.7]), made_up(0.1, [0.9], first_seed=2, **{difference: "other"})
    table, output = compared()
    assert sorted(row["n"] for row in table) == ["1", "2"] and "not pooled" in output
    assert [row["rank"] for row in table] == ["1", "1" if difference in ("targets", "split") else "2"]


def test_repeats_count_once_and_runs_without_validation_are_unranked():
    made_up(0.1, [0.8, 0.7]), made_up(0.1, [0.8]), made_up(0.2, [0.99], monitor=None)
    write("runs/broken/result.json", "{")
    table, output = compared()
    assert [(row["rank"], row["n"]) for row in table] == [("1", "2"), ("", "1")]
    assert "count once" in output and f"{Path('broken/result.json')} is damaged" in output and "0.99" not in output


def test_folds_average_seeds_first_and_allow_for_shared_training_data():
    by_fold = {0.1: [0.801, 0.602, 0.707, 0.903], 0.2: [0.791, 0.572, 0.697, 0.888], 0.3: [0.741, 0.552, 0.637, 0.848]}
    for lr, scores in by_fold.items():
        for fold in (2, 0, 3, 1) if lr == 0.2 else range(4):
            made_up(lr, [scores[fold] - 0.1, scores[fold] + 0.1] if lr == 0.1 else [scores[fold]], fold=fold)
    leader, near, far = compared()[0]
    assert (leader["n"], float(leader["mean"]), leader["ci95_low"]) == ("4", pytest.approx(0.75325), "")
    gaps = np.subtract(by_fold[0.2], by_fold[0.1])
    margin = stats.t.isf(0.025, 3) * gaps.std(ddof=1) * np.sqrt(1 / 4 + 100 / 400)
    assert numbers(near, "gap_low", "gap_high") == pytest.approx([gaps.mean() - margin, gaps.mean() + margin])
    assert stats.ttest_1samp(gaps, 0).pvalue < 0.05  # which the uncorrected test would call real
    assert (near["verdict"], far["verdict"]) == ("could be best", "worse")


@pytest.mark.draws
def test_settings_stay_text_in_every_output():
    made_up(0.1, [0.9], keys={"note": "=1+1"}), made_up(0.1, [0.8], keys={"note": "<b>|\\input{x}$_$"})
    assert compared()[0][0]["note"] == "'=1+1"
    page, markdown, latex = (Path(f"runs/comparison.{suffix}").read_text("utf-8") for suffix in ("html", "md", "tex"))
    assert "<b>" not in page and page.count("data:image/png") == 3
    assert r"\<b\>\|" in markdown and r"\textbackslash{}input\{x\}\$\_\$" in latex
