"""A table as people save it reads as the clean one does, or the message names the cause."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.csv
import pyarrow.parquet
import pytest
from helpers import command, error_of, make_table, read_csv, result, train, write

import plainloop
from plainloop.base.errors import UserError
from plainloop.data.table import table


def reading(path, target="kind", **options):
    source = table(str(path), target, **options)
    inputs, fitted = source.encode(np.arange(len(source.targets)))
    return inputs.tolist(), [str(label).lower() for label in source.targets], fitted["mean"]


def thousands(text, mark):
    return re.sub(r"(\d+)(\d{3}[.,]\d)", rf"\1{mark}\2", text)


def german(text):
    return text.replace(",", ";").replace(".", ",")


VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": german,
    "thousands": lambda text: thousands(german(text), "."),
    "spaces in numbers": lambda text: thousands(german(text), "\xa0"),
    "quoted money": lambda text: re.sub(r"(\d+)(\d{3}\.\d)", r'"$\1,\2"', text),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "missing marks": lambda text: text.replace(",,", ",NA,", 2).replace(",,", ",?,"),
    "stray spaces": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,,\n  \n", 9),
    "title": lambda text: "Plants, by kind\nkind,,,,,,\n\n" + text,
    "separator hint": lambda text: "sep=;\n" + german(text),
    "total row": lambda text: text + "Total,900,,,,1e6,200\n",
    "other unicode forms": lambda text: text.replace("white", "ｗhite.", 3),
    "columns reversed": lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    "upper case": str.upper,
    "mixed case": lambda text: text.replace("white", "White", 9).replace("rose", "ROSE", 5),
    "empty last column": lambda text: text.replace("\n", ",\n"),
    "row without a target": lambda text: text + "201,3.5,red,x,g1,7000.0,\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(variant):
    make_table()
    Path("other.csv").write_bytes(VARIANTS[variant](Path("plants.csv").read_text()).encode())
    assert reading("other.csv") == reading("plants.csv")


def test_parquet_and_xlsx_read_as_the_csv():
    make_table()
    frame, book = pyarrow.csv.read_csv("plants.csv"), openpyxl.Workbook()
    pyarrow.parquet.write_table(frame, "plants.parquet")
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Plants"], [], frame.column_names, *(list(row.values()) for row in frame.to_pylist())]:
        sheet.append(row)
    book.save("plants.XLSX")
    assert reading("plants.parquet") == reading("plants.XLSX") == reading("plants.csv")


def test_how_columns_are_read_is_printed_and_can_be_overridden():
    dates = ["2024-01-{:02}", "{}/01/2024", "{} Jan 2024", "January {} 2024"]
    lines = [f"{i},{i % 3},{i * 1.5},{','.join(d.format(i % 5 + 1) for d in dates)},T-{i},{i % 2}" for i in range(40)]
    write("t.csv", "\n".join(["row,level,size,a,b,c,d,code,kind", *lines]))

    def kinds(**options):
        return [note.split(None, 1)[1] for note in table("t.csv", "kind", **options).notes[1:]]

    identifier, date = "left out (identifier)", "left out (date)"
    assert kinds() == [identifier, "number", "number", date, date, date, date, identifier, "target"]
    overridden = kinds(numbers=["ROW"], categories=["level"], ignore=["size"])
    assert overridden[:3] == ["number", "category, 3 values", "left out (ignored)"]


def test_imputation_and_categories_come_from_the_training_rows():
    write("t.csv", "x,c,kind\n1,a,u\n2,a,v\n9,b,u\n,b,v\n500,z,u\n")
    inputs, fitted = table("t.csv", "kind").encode(np.arange(4))
    assert inputs.tolist() == [[1, 0, 1, 0], [1, 0, 2, 0], [0, 1, 9, 0], [0, 1, 2, 1], [0, 0, 500, 0]]
    assert fitted["mean"] == [0, 0, 4, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,kind\n1.5,a\n2.5,b\n3.5,a\n4.o,b\n", "'4.o' in data row 4, which is not a number"),
        ("x;kind\n1.5;a\n2,5;b\n3.5;a\n", "'2,5' in data row 2"),
        ("x;kind\n1,234;a\n2,500;b\n", "Add data.decimal=comma or point"),
        ("x,kind\n" + "".join(f"{i}.5 kg,a\n" for i in range(30)), "'0.5 kg' in data row 1"),
        ("x,kind\n1.5,a\n2.5,b,extra\n", "2.5,b,extra"),
        ("x,X,kind\n1,2,a\n", "Two columns are named 'X'"),
        ("x,kinds\n1,a\n", "no column 'kind'. Did you mean kinds?"),
        ("x,kind\n", "no data rows"),
        ("", "is empty"),
        ("x,kind\n1,caf\xe9\n", "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(text, expected):
    Path("t.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(UserError, match=re.escape(expected)):
        reading("t.csv")


def test_the_decimal_option_settles_an_ambiguous_file():
    write("t.csv", "x;kind\n1,234;a\n2,500;b\n")
    assert [reading("t.csv", decimal=mark)[0][1] for mark in ("comma", "point")] == [[2.5], [2500]]


def test_groups_stay_whole_and_apart_although_a_few_of_their_rows_match_by_chance():
    run = train(f"{make_table()} data.group=garden data.val_size=0.2")
    samples = result(run)["samples"]
    assert (samples["val"], samples["test"]) == (40, 40) and 100 < samples["train"] < 120
    assert "are left out of training" in result(run)["split_notes"][0]


def test_a_table_through_train_and_predict():
    run = train(f"{make_table()} trainer.epochs=15")
    write("new.csv", "Colour;extra;GARDEN;width\nwhite;1;g1;8,5\nwhite;2;new;1,5\nRED;3;;\n")
    command("predict run=outputs/run input=new.csv output=out.csv")
    assert [row["prediction"] for row in read_csv("out.csv")] == ["lily", "daisy", "rose"]
    columns = {"width": [8.5], "colour": ["white"], "garden": ["g1"]}
    assert plainloop.load(run).predict(columns)["probability_lily"] == pytest.approx(
        float(read_csv("out.csv")[0]["probability_lily"])
    )
    write("new.csv", "colour,garden\nred,g1\n")
    assert "no column 'width'" in error_of(command, "predict run=outputs/run input=new.csv output=out.csv")
    assert "Add loss=mse" in error_of(train, "data=table data.path=plants.csv data.target=price", "price")
    assert "Use loss=cross_entropy" in error_of(train, f"{make_table()} loss=mse", "mse")
    assert "needs images" in error_of(train, f"{make_table()} model=cnn", "cnn")
