_target_: plainloop.losses.LogSoftmaxNLL
weight: null # balanced, or a number per class
