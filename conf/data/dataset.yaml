_target_: plainloop.data.dataset.dataset
train: ??? # {_target_: a torch Dataset, and its arguments}
train_clean: null # the same samples without random transforms, for a validation or test split taken from them
val: null # a Dataset for validation; null splits it from train
test: null # a Dataset for the test; null splits it from train
target: target # its key, where samples are dicts
group: null # another such key; samples with one value stay on one side of each split
collate: null # {_target_: a collate function, _partial_: true}
read_all: false # read even a large Dataset whole before training, to fingerprint every sample and find every copy
workers: 2 # DataLoader processes
