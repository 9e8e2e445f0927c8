_target_: plainloop.losses.NoLoss # for a loop that computes its own loss; the data needs no labels
