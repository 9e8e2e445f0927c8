_target_: plainloop.data.images.images
path: ??? # holds a folder per class, or train/, val/ and test/ that do
size: ${oc.select:model.input_size,64} # pixels a side; a pretrained model brings its own
channels: 3 # 1 for grey
group: null # a regular expression; files whose paths give the same match stay on one side of each split
labels: null # in place of class folders: a table with a column of file names and one of labels, such as train.csv
target: null # the table's column of labels, or a list of numeric ones; null if it has only one
header: auto # this and the next four say how to read that table, as in table.yaml
separator: null
encoding: utf-8
decimal: auto
spellings: auto
