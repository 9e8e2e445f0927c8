_target_: plainloop.data.augment.Augment
crop_padding: 0 # the furthest that an image is shifted, in pixels
reflect: false # fill that padding with a mirror image of the edge, not with black
flip: 0.0 # probability of a left-right flip
erase: 0.0 # probability of blanking a rectangle
mixup: 0.0 # alpha of the Beta distribution; 0 is off
cutmix: 0.0 # alpha for cutmix; with both on, each sample gets one of the two
