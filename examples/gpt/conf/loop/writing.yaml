_target_: language.fit_and_write
sample_length: 300 # characters
