_target_: plainloop.data.table.table
path: ??? # CSV, TSV, Parquet or xlsx
target: ??? # the column to predict; null if there are no labels
group: null # a column, such as a patient's id, whose rows stay on one side of each split
numbers: [] # columns to read as numbers, whatever they look like
categories: [] # columns to read as categories
ignore: [] # columns to leave out
decimal: auto # point or comma, for a file in which 1,234 could mean either
batch_size: 64
