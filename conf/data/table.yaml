_target_: plainloop.data.table.table
path: ??? # CSV, TSV, Parquet or xlsx
target: ??? # the column to predict
group: null # a column, such as a patient's id, whose rows stay on one side of each split
numbers: [] # columns to read as numbers, as categories, or not at all, whatever they look like
categories: []
ignore: []
decimal: auto # point or comma, for a file in which 1,234 could mean either
batch_size: 64
