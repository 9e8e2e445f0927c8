_target_: plainloop.models.pretrained.Pretrained
name: resnet18 # one of torchvision's, or of timm's as in timm/resnet18.a1_in1k
input_size: ${backbone_size:${.name}}
freeze: true # train only the new head
weights: true # false starts from random weights
