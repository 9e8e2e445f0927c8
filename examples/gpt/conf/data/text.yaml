_target_: text.characters
path: ??? # a text file
context: 64 # characters that the model sees at once
test_size: 0
