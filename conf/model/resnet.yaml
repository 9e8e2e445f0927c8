_target_: plainloop.models.resnet.ResNet
depth: 20 # 6n + 2
width: 16 # channels of the first stage
