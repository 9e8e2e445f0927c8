_target_: plainloop.data.builtin.fashion_mnist
root: ${oc.env:PLAINLOOP_DATA,null} # null is a per-user cache folder
batch_size: 128
val_size: 0.1
