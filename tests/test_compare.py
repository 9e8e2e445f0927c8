"""The leaderboard's statistics and outputs, on made-up run folders."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import command, read_csv, write
from scipy import stats

pytestmark = pytest.mark.draws


def made_up(lr, scores, monitor="val/accuracy", fold=None, status="finished", first_seed=0, note="", **origin):
    origin = {"inputs": "i", "targets": "t", "split": f"s{fold}", "precision": "fp32", "loop": "1"} | origin
    for seed, score in enumerate(scores, first_seed):
        folder = Path("runs", str(len(list(Path("runs").glob("*")))))
        trainer = {"monitor": monitor, "monitor_mode": "min" if monitor == "val/mae" else "max"}
        config = {"seed": seed, "name": folder.name, "optimizer": {"lr": lr, "momentum": 0.9}, "note": note}
        write(folder / "config.yaml", yaml.safe_dump(config | {"data": {"fold": fold}, "trainer": trainer}))
        metrics = {monitor: score, monitor.replace("val", "test"): 0.4321 + lr} if monitor else {"test/accuracy": score}
        content = {"format": 1, "status": status, "metrics": metrics, "monitor": monitor, "samples": {"val": 100}}
        content |= {"fingerprints": origin | {"code": {"loop.py": origin["loop"]}}, "provenance": origin}
        write(folder / "result.json", json.dumps(content))
        write(folder / "metrics.jsonl", json.dumps({"epoch": 1, "step": 1, "train/loss": 1} | metrics) + "\n")


def compared():
    output = command("compare runs=runs")
    return read_csv("runs/comparison.csv"), output


def test_statistics_equal_scipys_and_only_the_leader_shows_a_test_score():
    scores = {0.1: [0.90, 0.93, 0.91, 0.95], 0.2: [0.89, 0.94, 0.90, 0.93], 0.3: [0.88, 0.911, 0.889, 0.931]}
    for lr, values in reversed(scores.items()):
        made_up(lr, values)
    table, output = compared()
    assert list(table[0])[:3] == ["rank", "optimizer.lr", "metric"]
    for row, values in zip(table, scores.values()):
        interval = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
        found = [float(row[key]) for key in ("n", "mean", "std", "ci95_low", "ci95_high")]
        assert found == pytest.approx([4, np.mean(values), np.std(values, ddof=1), *interval])
    for row, lr in zip(table[1:], (0.2, 0.3)):
        assert float(row["p_corrected"]) == pytest.approx(min(1, 3 * stats.ttest_rel(scores[0.1], scores[lr]).pvalue))
    assert [row["verdict"] for row in table] == ["leader", "within noise", "worse than the leader"]
    everything = output + "".join(path.read_text() for path in Path("runs").glob("comparison.*"))
    assert "0.5321" in everything and "0.6321" not in everything and "seed noise on this split" in output


def test_one_seed_or_one_lucky_sample_is_no_verdict():
    made_up(0.1, [0.91, 0.93]), made_up(0.2, [0.90, 0.92]), made_up(0.3, [0.5])
    assert [row["verdict"] for row in compared()[0]] == ["leader", "within noise", "cannot be told: one shared seed"]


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
    assert "count once" in output and "broken/result.json is damaged" in output and "0.99" not in output


def test_folds_average_seeds_first_and_get_no_verdict():
    (
        made_up(0.1, [0.9, 0.9, 0.6], fold=0),
        made_up(0.1, [0.6], fold=1),
        made_up(0.2, [0.1], fold=0),
        made_up(0.2, [0.2], fold=1),
    )
    leader, other = compared()[0]
    assert (leader["n"], float(leader["mean"]), leader["ci95_low"]) == ("2", pytest.approx(0.7), "")
    assert other["verdict"] == other["p_corrected"] == ""


def test_settings_stay_text_in_every_output():
    made_up(0.1, [0.9], note="=1+1"), made_up(0.1, [0.8], note="<b>|\\input{x}$_$")
    assert compared()[0][0]["note"] == "'=1+1"
    page, markdown, latex = (Path(f"runs/comparison.{suffix}").read_text() for suffix in ("html", "md", "tex"))
    assert "<b>" not in page and page.count("data:image/png") == 2
    assert r"\<b\>\|" in markdown and r"\textbackslash{}input\{x\}\$\_\$" in latex
