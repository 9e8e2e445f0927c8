_target_: plainloop.device.Device
name: auto # CUDA, then MPS, then CPU
precision: auto # auto, fp32, bf16 or fp16; docs/configuration.md gives the rule for auto
threads: null # null is every available core, but one for a small MLP or in a sweep
compile: false # compile the model with torch.compile
compile_mode: default # its mode, such as reduce-overhead for CUDA graphs, or max-autotune
deterministic: false # CUDA only repeats bit for bit with this on
find_unused_parameters: true # under torchrun, allow parameters that a step leaves out; false is a little faster
