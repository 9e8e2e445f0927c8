_target_: plainloop.data.images.images
path: ??? # holds a folder per class, or train/, val/ and test/ that do
size: ${oc.select:model.input_size,64} # pixels a side; a pretrained model brings its own
channels: 3 # 1 for grey
group: null # a regular expression; files whose paths give the same match stay on one side of each split
