_target_: distillation.fit
teacher: ??? # the folder of a finished run on the same data
temperature: 4.0
teacher_share: 0.5 # of the loss; 0 is plain training
