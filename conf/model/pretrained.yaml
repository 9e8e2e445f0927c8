_target_: plainloop.models.pretrained.Pretrained
name: resnet18 # one of torchvision's, or of timm's as in timm/resnet18.a1_in1k
input_size: ${backbone_size:${.name}} # pixels a side; by default the backbone's own
freeze: true # train only the new head
precompute: true # run a frozen backbone once on each image, so that the loop gets features in place of images
weights: true # false starts from random weights
