"""Segments a simulated organ with several values of h, and scores each result. The tests run it."""

import bigseg

image, truth = bigseg.simulate(bigseg.Tissue(shape=(48, 160, 160)))
for h in (1, 4, 40):
    labels = bigseg.segment(image, bigseg.Mars(h=h, sigma=0.5))
    scores = bigseg.evaluate(truth, labels)
    print(f"h = {h:2}: {scores.predicted_objects} cells, VJI {scores.vji:.3f}")
