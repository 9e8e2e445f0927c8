_target_: gan.fit
discriminator:
  _target_: gan.Discriminator
  width: 256
discriminator_optimizer:
  _target_: torch.optim.Adam
  _partial_: true # the loop gives it the parameters
  lr: ${optimizer.lr}
  betas: [0.5, 0.999]
