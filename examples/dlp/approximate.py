"""Writes what docs/dlp.md needs to try approximate multipliers: the demo's network, its test set, and some tables."""

import numpy as np

import pentad as pt
from pentad.demo import Digits

digits = Digits(pt.device("cpu"))
for _ in digits.train():
    pass
images, labels = (x.numpy() for x in digits.held_out)
pt.onnx.export(digits.model.eval(), images[:1], "digits.onnx", input_names=["image"], dynamic_axes={"image": [0]})
np.savez("digits.npz", image=images, labels=labels)

for dropped in (0, 4, 6, 7, 8):
    multiplier = pt.dlp.WallaceMultiplier(dropped_columns=dropped)
    np.save(f"{dropped}.npy", multiplier.table())
    print(f"{dropped}.npy: {multiplier.gates} gates. {pt.dlp.TableMultiplier(multiplier.table())}.")
