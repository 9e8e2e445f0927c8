_target_: plainloop.data.arrays.arrays
path: ??? # .npz, or .npy
inputs: null # the array's name in an .npz; null looks for x, inputs, images, features or data
target: null # the targets' name; null looks for y, targets or labels; for an .npy, the targets' own file
group: null # another array or file; samples with one value stay on one side of each split
tokens: false # true keeps the inputs as unscaled integers, for an embedding
