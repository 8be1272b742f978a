"""Cluster and recolour as the paper does, by scikit-learn's k-means on quadrants: PIXELS.npy

Colours are points of the HSV cone, as ours are, so that the inertias can be compared.
"""

import json
import sys
import time

import cv2
import numpy as np
from sklearn.cluster import KMeans


def main(path: str) -> None:
    pixels, inertia = np.load(path), 0.0
    began = time.perf_counter()
    for half in np.array_split(pixels, 2):
        for quadrant in np.array_split(half, 2, axis=1):
            hsv = cv2.cvtColor(quadrant / np.float32(255), cv2.COLOR_RGB2HSV)
            hue, saturation, value = cv2.split(hsv)
            cone = cv2.merge([*cv2.polarToCart(saturation, hue, angleInDegrees=True), value])
            points = cone.reshape(-1, 3)
            model = KMeans(6, random_state=0).fit(points)
            np.arange(6, dtype=np.uint8)[model.labels_].reshape(hue.shape)
            paused = time.perf_counter()  # Its own inertia is summed in single precision.
            inertia += np.square(points - model.cluster_centers_[model.labels_]).sum(dtype=float)
            began += time.perf_counter() - paused
    seconds = time.perf_counter() - began
    print(json.dumps({"seconds": seconds, "inertia": inertia / (pixels.size / 3)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
