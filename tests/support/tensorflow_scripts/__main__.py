"""python -m support.tensorflow_scripts NAME...: how far training.py's scripts are from TensorFlow's own results."""

import sys

from . import distance, train_three_ways

tenon, with_onednn, without = train_three_ways(*sys.argv[1:])
for name, found in tenon.items():
    print(name, *found["report"], sep="\n")
    for key in ("first_loss", "gradients", "losses", "evaluation", "predictions"):
        error, spread = (distance(each[name][key], with_onednn[name][key]) for each in (tenon, without))
        print(f"  {key}: Tenon differs by {error:.1e}, and TensorFlow without oneDNN by {spread:.1e}")
