_target_: plainloop.data.dataset.dataset
train: ??? # {_target_: a torch Dataset, and its arguments}
val: null # a Dataset for validation; null splits it from train
test: null # a Dataset for the test; null splits it from train
target: target # its key, where samples are dicts
group: null # another such key; samples with one value stay on one side of each split
collate: null # {_target_: a collate function, _partial_: true}
workers: 2 # DataLoader processes
