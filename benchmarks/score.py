"""The tuned loop's `evaluate` and `predict`: python score.py MODEL CHECKPOINT INPUT.npz [OUTPUT.csv]"""

import sys

import numpy as np
import torch
from networks import NETWORKS

name, checkpoint, source, *output = sys.argv[1:]
model, arrays = NETWORKS[name]().eval(), np.load(source)
model.load_state_dict(dict(zip(model.state_dict(), torch.load(checkpoint)["model"].values(), strict=True)))
with torch.no_grad():
    logits = torch.cat([model((x / 255 - 0.2860) / 0.3530) for x in torch.from_numpy(arrays["x"]).split(256)])
if output:
    np.savetxt(output[0], np.c_[logits.argmax(1), logits.softmax(1)], fmt="%.7g", delimiter=",")
else:
    print((logits.argmax(1).numpy() == arrays["y"]).mean())
