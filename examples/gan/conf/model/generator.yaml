_target_: gan.Generator
noise_size: 32
width: 256
