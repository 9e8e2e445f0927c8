"""What training decided about a table holds for evaluate, predict and init_from."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import command, error_of, read_csv, result, train, write

import plainloop
from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting
from plainloop.data.pipeline.prepare import prepare
from plainloop.data.table import table

MODELS = ["model=mlp", "model=table"]
EXTRA = {"Ash": 0, "Elm": 300, "Oak": 600, "Box": 900}


def save(path, header, rows, separator=","):
    write(path, "\n".join(separator.join(map(str, row)) for row in [header.split(), *rows]) + "\n")


def flats(path="flats.csv", towns=("Ash", "Elm", "Oak"), seed=0, count=90):
    """The rent is ten times the area, plus the town's extra. `levy` and `state` never vary."""
    random = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        town, area = towns[index % len(towns)], round(random.uniform(20, 80), 2)
        rows.append([f"{seed}{index:03}", town, area, 25, "let", round(10 * area + EXTRA[town], 1)])
    save(path, "flat_id town area levy state rent", rows)
    return f"data=table data.path={path} data.target=rent loss=mse trainer.epochs=80"


def predicted(run, path="new.csv", options=""):
    said = command(f"predict run={run} input={path} output=out.csv {options}")
    return read_csv("out.csv"), said


def numbers(rows):
    return [float(row["prediction"]) for row in rows]


def test_predict_reads_numbers_with_trainings_decimal_mark():
    rows = [[f"{km // 10}.{km % 10}00", f"{km % 7},5", km * 10] for km in range(10, 90)]
    save("trips.tsv", "km litres cost", rows, "\t")
    run = train("data=table data.path=trips.tsv data.target=cost loss=mse model=mlp trainer.epochs=40")
    save("new.tsv", "km litres", [["2.000", 3], ["8.000", 4]], "\t")
    expected = numbers(predicted(run, "new.tsv")[0])
    assert expected == pytest.approx([200, 800], abs=40)

    save("new.csv", "km litres", [["2000.0", "3.0"], ["8000.0", "4.0"]])  # its own mark is plain to see
    assert numbers(predicted(run)[0]) == pytest.approx(expected)
    save("new.csv", "km litres", [["2.000", 3]])  # from a program, or from the same people?
    assert "'2.000' in data row 1" in error_of(predicted, run)
    trained = plainloop.load(run)
    typed = trained.predict({"km": [2000, 2000], "litres": [2.125, 2.1250001]})["prediction"]
    assert typed[0] == pytest.approx(typed[1], abs=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_constant_columns_have_no_effect_and_wild_cells_little(model):
    run = train(f"{flats()} {model}")
    rows = [["Elm", 50, 25, "let"], ["Elm", 50, 9000, "sold"], ["Elm", 50, "", ""], ["Elm", "2e38", 25, "let"]]
    save("new.csv", "town area levy state", [*rows, ["Elm", "-1e30", 25, "let"], ["Fir", 50, 25, "let"]])
    found, said = predicted(run)
    usual, changed, empty, huge, tiny, _ = numbers(found)
    assert usual == pytest.approx(800, abs=50) and [changed, empty] == pytest.approx([usual, usual])
    assert 800 < huge < 1600 and 0 < tiny < 800
    assert "'area': 2 cells are outside training's range" in said and "'levy': 1 cell is empty" in said
    assert "'town': 1 cell is unseen in training" in said and "First: 'Fir' in data row 6" in said

    command(f"export run={run}")
    program = torch.export.load(run / "export/model.pt2").module()
    assert program(torch.tensor([[2e38, 9000, 0, 0, 1, 0]] * 2))[0].item() == pytest.approx(huge, rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_wild_training_cell_and_a_large_offset_leave_a_column_usable(model):
    rows = [[1_800_000_000_000 + 7 * index**2, round(index**2 / 100, 2)] for index in range(100)]
    save("t.csv", "time level", [*rows, *[[f"{index}e30", 99] for index in (1, 2, 3)]])
    run = train(f"data=table data.path=t.csv data.target=level loss=mse trainer.epochs=80 {model}")
    assert "'time': 3 cells are far from training's other values" in (run / "train.log").read_text()
    found = plainloop.load(run).predict({"time": [1_800_000_014_000, 1_800_000_042_000]})["prediction"]
    assert found == pytest.approx([20, 60], abs=6)
    command(f"export run={run}")
    times = torch.tensor([[1_800_000_014_000], [1_800_000_042_000]], dtype=torch.float64)
    assert torch.export.load(run / "export/model.pt2").module()(times)[:, 0].tolist() == pytest.approx(found, rel=1e-4)


def test_predictions_carry_the_id_and_the_row():
    run = train(f"{flats()} model=mlp trainer.epochs=1")
    header = "town area levy state"
    row = ["Elm", 50, 25, "let"]
    save("new.csv", f"{header} FLAT_ID", [[*row, "007"], [""] * 5, [*row, "=1+1"], ["Total", 100, 50, "", ""]])
    found, said = predicted(run)
    assert [(each["FLAT_ID"], each["row"]) for each in found] == [("007", "1"), ("'=1+1", "3")]
    assert "get no prediction: 1" in said and "totals: 'Total'" in said and "'=1+1' as a formula" in said
    save("new.csv", f"{header} ticket", [[*row, "b"]])
    assert list(predicted(run)[0][0]) == ["row", "prediction"]
    assert predicted(run, options="data.id=ticket")[0][0]["ticket"] == "b"
    assert "no column 'tikcet'" in error_of(predicted, run, options="data.id=tikcet")
    assert "written as CSV" in error_of(command, f"predict run={run} input=new.csv output=out.xlsx")

    frame = {"town": ["Elm", None], "area": [50, None], "levy": [25, None], "state": ["let", None], "x": [7, "ask"]}
    with pytest.warns(UserWarning, match="'area': 1 cell is empty"):
        assert plainloop.load(run).predict(frame)["row"].tolist() == [1, 2]
    with pytest.raises(UserError, match="takes a table"):
        plainloop.load(run).predict(np.zeros((2, 4)))


def test_a_run_finds_its_data_again_although_its_row_numbers_have_a_thousands_mark():
    rows = [[f"{number:,}", number % 7 + 0.5, "ab"[number % 2]] for number in range(900, 1200)]
    save("t.tsv", "line x kind", rows, "\t")
    run = train("data=table data.path=t.tsv data.target=kind")
    assert "left out (identifier)" in (run / "train.log").read_text()
    assert "The test split" in command(f"evaluate run={run}")


def test_labels_come_back_as_typed():
    for name, labels in [("signs", ["+", "-"]), ("codes", ["01", "02"]), ("genes", ["Aa", "aa"])]:
        save("t.csv", "x kind", [[index % 2 + index / 1000, labels[index % 2]] for index in range(60)])
        run = train("data=table data.path=t.csv data.target=kind model=mlp trainer.epochs=30", name)
        assert [row["prediction"] for row in predicted(run, "t.csv")[0][:2]] == labels
        assert "input/accuracy 1.0000" in command(f"evaluate run={run} input=t.csv")
        Path("out.csv").unlink()


def test_a_file_without_a_header_is_predicted_with_or_without_its_target():
    write("t.csv", "".join(f"{'ab'[index % 2]},{index % 2 + index / 999:.4f},{index % 7}.5\n" for index in range(60)))
    run = train("data=table data.path=t.csv data.header=false data.target=1 model=mlp trainer.epochs=30")
    write("new.csv", "1.01,2.5\n0.01,2.5\n")
    assert [row["prediction"] for row in predicted(run)[0]] == ["b", "a"]
    assert [row["prediction"] for row in predicted(run, "t.csv")[0][:2]] == ["a", "b"]
    write("new.csv", "1.01\n")
    assert "1 columns and no header" in error_of(predicted, run)


@pytest.mark.parametrize("model", MODELS)
def test_init_from_reads_a_table_as_its_parent_did(model):
    parent = train(f"{flats()} {model}", "parent")
    other = flats("other.csv", towns=("Elm", "Oak", "Box"), seed=1)
    Path("other.csv").write_text(Path("other.csv").read_text().replace("town", "Town").replace("\n", ",7.5\n"))
    child = train(f"{other} {model} init_from={parent} optimizer.lr=1e-9 trainer.epochs=2", "child")
    log = (child / "train.log").read_text()
    assert "'town': 30 cells are unseen" in log and "left out (not in the earlier run)" in log
    save("new.csv", "town area levy state", [["Elm", 50, 25, "let"], ["Oak", 30, 25, "let"]])
    assert numbers(predicted(child)[0]) == pytest.approx(numbers(predicted(parent)[0]), abs=0.01)

    assert "'town' cannot be read as asked" in error_of(train, f"{other} {model} init_from={parent} data.ignore=[town]")
    Path("flats.csv").write_text(Path("flats.csv").read_text().replace("area", "size"))
    renamed = "data=table data.path=flats.csv data.target=rent loss=mse"
    assert "which this table lacks: area" in error_of(train, f"{renamed} {model} init_from={parent}")

    parent.rename("moved")
    command(f"evaluate run={child}")
    assert json.loads((child / "evaluation.json").read_text())["test/mae"] == result(child)["metrics"]["test/mae"]


def test_init_from_keeps_the_parents_classes_where_the_table_has_only_some():
    options = "data=table data.target=town data.ignore=[area] model=mlp"
    flats()
    flats("two.csv", towns=("Elm", "Oak"), seed=1)
    parent = train(f"{options} data.path=flats.csv", "parent")
    child = train(f"{options} data.path=two.csv init_from={parent}", "child")
    assert plainloop.load(child).spec.classes == ["Ash", "Elm", "Oak"]
    assert "new:" not in (child / "train.log").read_text()


@pytest.mark.parametrize("model", MODELS)
def test_several_targets(model):
    rows = [[x / 10, x, "" if x == 50 else 1000 - 5 * x] for x in range(100)]
    save("t.csv", "x Wärme cold", rows)
    options = f"data=table data.path=t.csv data.target=[Wärme,cold] {model}"
    assert "Several target columns must be numbers" in error_of(train, options)
    run = train(f"{options} loss=mse trainer.epochs=80")
    write("new.csv", "x\n3\n")
    (row,), _ = predicted(run)
    assert (float(row["prediction_Wärme"]), float(row["prediction_cold"])) == pytest.approx((30, 850), rel=0.1)
    assert "t.csv, 99 samples" in command(f"evaluate run={run} input=t.csv")


def test_a_tables_own_validation_and_test_files():
    options = f"{flats()} model=mlp"
    flats("val.csv", seed=1, count=12)
    flats("test.csv", towns=("Box", "Elm"), seed=2, count=20)
    lines = Path("test.csv").read_text().splitlines()
    write("test.csv", "\n".join(";".join(line.split(",")[:0:-1]) for line in lines).replace(".", ","))  # and no id
    run = train(f"{options} data.val_path=val.csv data.test_path=test.csv")
    assert result(run)["samples"] == {"train": 90, "val": 12, "test": 20}
    assert plainloop.load(run).spec.table["columns"][-1]["values"] == ["Ash", "Elm", "Oak"]
    command(f"evaluate run={run} input=test.csv")
    scored = json.loads((run / "evaluation-test.json").read_text())["input/mae"]
    assert scored == pytest.approx(result(run)["metrics"]["test/mae"], rel=1e-5)

    assert "in the test split" in error_of(train, f"{options} data.test_path=flats.csv", "same")
    write("bad.csv", "town,area,levy,state,rent\nElm,5,25,let,7\nElm,big,25,let,7\n")
    assert "'big' in data row 2 of bad.csv" in error_of(train, f"{options} data.test_path=bad.csv", "bad")
    write("bad.csv", "town,area,levy,state\nElm,5,25,let\n")
    assert "Give it to plainloop predict" in error_of(train, f"{options} data.test_path=bad.csv", "bad")


def days_by_split(spell, fold=None, days=range(0, 500, 5), **options):
    """Two shops a day, in no order. Their inputs repeat, and the target is the day's number."""
    rows = [[spell(datetime.date(2023, 1, 1) + datetime.timedelta(day)), shop, day] for day in days for shop in "AB"]
    np.random.default_rng(0).shuffle(rows)
    save("t.csv", "when shop day", rows, ";")
    splitting = Splitting(None, None, split_seed=0, folds=4, fold=fold, normalize=True)
    prepared = prepare(table("t.csv", "day", time="when", **options), "regression", splitting)
    return {name: sorted(prepared.targets.values[rows, 0]) for name, rows in prepared.rows.items()}


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%Y%m%d", "%Y/%m/%d", "%FT08:00Z"]
)
def test_a_split_by_time_scores_only_the_future(spelling):
    days = days_by_split(lambda date: date.strftime(spelling))
    assert days["train"] + days["val"] + days["test"] == sorted(list(range(0, 500, 5)) * 2)
    assert [len(days[name]) for name in ("train", "val", "test")] == [130, 30, 40]


def test_folds_by_time_move_forward():
    for fold in range(4):
        days = days_by_split(str, fold)
        assert days["test"] == sorted(list(range(100 * fold + 100, 100 * fold + 200, 5)) * 2)
        assert days["train"] + days["val"] == sorted(list(range(0, 100 * fold + 100, 5)) * 2)


def test_times_that_cannot_be_ordered_are_named():
    early_days = [*range(10), *range(31, 41)]
    with pytest.raises(UserError, match="data.day_first=true"):
        days_by_split(lambda date: date.strftime("%d/%m/%Y"), days=early_days)
    days = days_by_split(lambda date: date.strftime("%d/%m/%Y"), days=early_days, day_first=True)
    assert days["test"][0] == 37
    with pytest.raises(UserError, match="needs a date or a number in every row"):
        days_by_split(lambda date: date.strftime("%d/%m/%Y" if date.month < 6 else "%m/%d/%Y"))
    with pytest.raises(UserError, match="needs a date or a number in every row"):
        days_by_split(lambda date: date.strftime("%A"))
    for spelling in ("%m.%Y", "%d%m%Y"):
        with pytest.raises(UserError, match="with the year last"):
            days_by_split(lambda date, spelling=spelling: date.strftime(spelling))
    with pytest.raises(UserError, match="century is not clear"):
        days_by_split(lambda date: date.strftime("%d/%m/%y"), days=range(0, 30000, 400))
    write("past.csv", "when,shop,day\n2023-02-02,A,32\n")
    with pytest.raises(UserError, match="test split begins before the training split ends"):
        days_by_split(str, test_path="past.csv")
