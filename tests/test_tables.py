"""A table as people save it reads as the clean one does, or the message names the cause."""

import bz2
import gzip
import lzma
import re
import shlex
import zipfile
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
    return inputs.tolist(), [source.classes[label].lower() for label in source.targets], fitted["mean"]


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
    "total and mean": lambda text: text + "Total,900,,,,1e6,200\nMean,4.5,,,,9e3,1\n",
    "swiss thousands": lambda text: thousands(text, "'"),
    "quotes after spaces": lambda text: text.replace(",red,", ', "red",'),
    "separator after each row but the header": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "row names without a heading": lambda text: text.replace(",", "\t").removeprefix("plant_id\t"),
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
        return [note.split(None, 1)[1] for note in table("t.csv", "kind", **options).notes[1:10]]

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
        ("x;kind\n1,234;a\n2,500;b\n", "Add data.decimal=comma or data.decimal=point"),
        ("x,kind\n" + "".join(f"{i}.5 kg,a\n" for i in range(30)), "'0.5 kg' in data row 1"),
        ("x,kind\n1.5,a\n2.5,b,extra\n", "2.5,b,extra"),
        ("x,x,kind\n1,2,a\n", "Two columns are named 'x'"),
        ('x,kind\n1,a\n2,"b\n3,a\n4,b\n', "is never closed"),
        ("x,kind\n5%,a\n0,b\n7,a\n", "'7' in data row 3, but other cells have %"),
        ("x,kind\n$5,a\n6,b\n€7,a\n".encode().decode("latin-1"), "'€7' in data row 3, but other cells have $"),
        ("x,kind\n1,a\n2,b\n3,a\n1 2,b\n", "'1 2' in data row 4, which is not a number"),
        ("x,kind\n1,a\n\n2,b\n,\n3,a\n5'11,b\n", '"5\'11" in data row 5, which is not a number'),
        ('x,y,kind\n1,1,"a\n2,2,b\n3,3,a\n4,4,"b\n5,5,a\n', "one cell of the next 3 rows"),
        ("x,y,kind\n1.5,1.5,a\n2.5,2.5,b\nx,y,kind\n3.5,3.5,a\n", "such as a second header"),
        ("x y kind\n1 2 a\n", "Add data.separator=space"),
        ("1.5,2.5,a\n3.5,4.5,b\n", "data.header=false"),
        ("1.5,2.5,kind\n3.5,4.5,other\n5.5,6.5,kind\n", "looks like data"),
        ("x,kinds\n1,a\n", "no column 'kind'. Did you mean kinds?"),
        ("x,kind\n", "no data rows"),
        ("", "is empty"),
        ("x,kind\n1,caf\xe9\n", "data.encoding=cp1252"),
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
    run = train(f"{make_table()} trainer.epochs=auto")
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


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_compressed_files_read_as_the_plain_one(suffix):
    make_table()
    content = Path("plants.csv").read_bytes()
    packed = Path(f"packed.csv{suffix}")
    if suffix == ".zip":
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("plants.csv", content)
    else:
        packed.write_bytes({".gz": gzip, ".bz2": bz2, ".xz": lzma}[suffix].compress(content))
    assert reading(packed) == reading("plants.csv")
    packed.write_bytes(packed.read_bytes()[:-200])
    with pytest.raises(UserError, match="cannot be read as a table"):
        reading(packed)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_once_it_is_named(encoding):
    text = "Länge;kind\n1,5;Föhre\n2,5;Eiche\n"
    Path("t.csv").write_bytes(text.encode(encoding))
    with pytest.raises(UserError, match="data.encoding="):
        reading("t.csv")
    assert reading("t.csv", encoding=encoding)[:2] == ([[1.5], [2.5]], ["föhre", "eiche"])


def test_the_separator_and_header_keys():
    expected = ([[1.5, 20.5], [2.5, 3.5]], ["a b", "c"])
    write("aligned.txt", 'x     y  kind\n1.5  20.5 "a b"\n\n2.5   3.5  c \n')
    assert reading("aligned.txt", separator="space")[:2] == expected
    write("colons.txt", "x:y:kind\n1.5:20.5:a b\n2.5:3.5:c\n")
    assert reading("colons.txt", separator=":")[:2] == expected
    write("bare.csv", "1,5;20,5;a b\n2,5;3,5;c\n")
    assert reading("bare.csv", target=3, header=False)[:2] == expected
    assert reading("bare.csv", header=["x", "y", "kind"])[:2] == expected
    with pytest.raises(UserError, match="3 columns and no header, but there are 2 names"):
        reading("bare.csv", header=["x", "kind"])


def test_columns_that_differ_only_in_case_are_two():
    write("t.csv", "T,t,kind\n300.5,1.5,a\n310.5,2.5,b\n")
    assert reading("t.csv", ignore=["t"])[0] == [[300.5], [310.5]]
    assert reading("t.csv", ignore=["T"])[0] == [[1.5], [2.5]]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_sheet_is_named_when_another_could_be_meant_and_is_read_whatever_size_it_declares():
    first = [["x", "kind"], *([index + 0.5, "ab"[index % 2]] for index in range(80))]
    save_workbook("true.xlsx", First=first, **{"May (2)": [["x", "kind"], [7.5, "a"], [8.5, "b"]]})
    with zipfile.ZipFile("true.xlsx") as source, zipfile.ZipFile("t.xlsx", "w") as stale:
        assert b'ref="A1:B81"' in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            stale.writestr(name, source.read(name).replace(b'ref="A1:B81"', b'ref="A1:B20"'))
    assert len(reading("t.xlsx")[0]) == 80
    assert "Read the sheet 'First'" in table("t.xlsx", "kind").notes[0]
    assert shlex.split(table("t.xlsx", "kind").notes[0].partition(" add ")[2]) == ["data.sheet='May (2)'"]
    assert reading("t.xlsx", sheet="may (2)")[0] == reading("t.xlsx", sheet=2)[0] == [[7.5], [8.5]]
    with pytest.raises(UserError, match="no sheet 'June', only 'First'"):
        reading("t.xlsx", sheet="June")


def test_merged_cells_are_named_but_a_merged_title_is_read():
    save_workbook("t.xlsx", Trees=[["Survey"], ["x", "site", "kind"], [1.5, "north", "a"], [2.5, "south", "b"]])
    book = openpyxl.load_workbook("t.xlsx")
    book.active.merge_cells("A1:C1")
    book.save("t.xlsx")
    assert reading("t.xlsx")[1] == ["a", "b"]
    book.active.merge_cells("B3:B4")
    book.save("t.xlsx")
    with pytest.raises(UserError, match="B3:B4 are merged"):
        reading("t.xlsx")


@pytest.mark.parametrize("layout", ["{rows}Summe,{sums}\n", "{rows},{sums}\nSource: lab,,,\n", "Total,{sums}\n{rows}"])
def test_a_row_of_sums_is_left_out_whatever_its_label(layout):
    rows = "".join(f"{'ab'[index % 2]},{index}.5,{index % 7}.25,{index % 5}\n" for index in range(20))
    write("t.csv", "site,x,y,kind\n" + layout.format(rows=rows, sums="200,62,40"))
    source = table("t.csv", "kind")
    assert source.targets.tolist() == [index % 5 for index in range(20)] and "a row of totals" in source.notes[0]


def classes_and_notes(labels, **options):
    write("t.csv", "x,kind\n" + "".join(f"{index}.5,{label}\n" for index, label in enumerate(labels)))
    source = table("t.csv", "kind", task="classification", **options)
    return source.classes, "\n".join(source.notes)


@pytest.mark.parametrize(
    ("labels", "options", "classes", "said"),
    [
        ("AA Aa aa", {}, "AA Aa aa", "data.spellings=merge"),
        ("AaBb AABB aabb", {}, "AABB AaBb aabb", "data.spellings=merge"),
        ("NY ny NY LA", {"spellings": "merge"}, "LA NY", "'ny' in data row 2 is read as 'NY'"),
        ("Yes yes Yes No NO No", {}, "No Yes", "data.spellings=keep"),
        ("Yes yes No", {"spellings": "keep"}, "No Yes yes", ""),
        ("EU NA JP", {}, "EU JP", "'NA' is read as an empty cell. If it is a value, add \"data.categories=[kind]\""),
        ("EU NA JP", {"categories": ["kind"]}, "EU JP NA", ""),
        ("7 NA 9", {"categories": ["kind"]}, "7 9", "Left out 1 rows"),
        ("10 01 02 01", {}, "01 02 10", ""),
        ("-1 +1", {}, "-1 +1", ""),
        ("1.0 0.0 1.0 1", {}, "0.0 1.0", "'1' is read as '1.0'"),
        ("1.10 1.1 007 7", {"categories": ["kind"]}, "007 1.1 1.10 7", "data.spellings=merge"),
        ('12" 14"', {}, '12" 14"', ""),
    ],
)
def test_labels_stay_as_typed_or_the_run_says_what_it_merged(labels, options, classes, said):
    found, notes = classes_and_notes(labels.split(), **options)
    assert found == classes.split() and said in notes


def test_changing_only_a_codes_case_changes_the_fingerprint():
    def hashes(last):
        write("t.csv", f"gene,kind\nAA,u\nAa,v\nAA,u\n{last},v\n")
        return table("t.csv", "kind").hashes.tolist()

    assert hashes("AA") != hashes("Aa")


@pytest.mark.parametrize("name", ["Rooms (n)", "owner's rooms", 'a "b", c', "Größe $x", "a\\", "[n]", "1.10", "null"])
def test_a_printed_mend_can_be_pasted(name):
    cell = name.replace('"', '""')
    lines = [f"{index % 5 or '5+'},{index % 7}.5,{index % 3},{'ab'[index % 2]}" for index in range(40)]
    write("t.csv", "\n".join([f'"{cell}",area,floor,kind', *lines]))
    options = "data=table data.path=t.csv data.target=kind data.categories=[floor] trainer.epochs=1"
    mend = re.search(r"or add (.*) or ", error_of(train, options))[1]
    columns = plainloop.load(train(f"{options} {mend}")).spec.table["columns"]
    assert {column["name"] for column in columns if "values" in column} == {name, "floor"}
