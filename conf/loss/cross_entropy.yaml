_target_: torch.nn.CrossEntropyLoss
label_smoothing: 0.0 # the share of each target that is spread over all classes
weight: null # balanced, or a number per class
