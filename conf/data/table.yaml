defaults:
  - override /model@_global_.model: table

_target_: plainloop.data.table.table
path: ??? # CSV or TSV, which may be compressed; Parquet; or xlsx
target: ??? # the column to predict, or a list of numeric ones; null if there are no labels
val_path: null # a file of validation rows; null takes them from data.path
test_path: null # a file of test rows
group: null # a column, such as a patient's id, whose rows stay on one side of each split
time: null # a column of dates or numbers; the latest rows are then validation and the test
id: null # the column that predict copies to its output; null takes the one that looks like an id
numbers: [] # columns to read as numbers, whatever they look like
categories: [] # columns to read as categories, in which NA is a value
ignore: [] # columns to leave out
decimal: auto # point or comma, for a file in which 1,234 could mean either
spellings: auto # merge or keep categories that differ only in case; auto merges words, but not codes such as AA and Aa
day_first: null # true or false, if the dates in data.time could be either, as 01/02/2024 could
header: auto # false if there is none, which names the columns 1, 2, 3...; or, for such a file, a list of names
sheet: null # a sheet's name or number; null is the first that has the target
separator: null # a character, or comma, semicolon, tab or space; null finds a comma, semicolon, tab or |
encoding: utf-8 # of a text file, as Python names it: cp1252, utf-16...
batch_size: ${plainloop.times:64,${oc.select:model.members,1}} # 64, for each member of model=table
