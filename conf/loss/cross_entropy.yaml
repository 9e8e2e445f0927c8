_target_: torch.nn.CrossEntropyLoss
label_smoothing: 0.0
weight: null # balanced, or a number per class
