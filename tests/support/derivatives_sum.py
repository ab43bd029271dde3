"""The Derivatives-Sum mask by its published formulas, in plain SciPy, with mirrored borders."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu


def perona_malik(plane, kappa, iterations):
    plane = plane.astype(np.float32)
    for _ in range(iterations):
        padded, flux = np.pad(plane, 1, "edge"), np.zeros_like(plane)
        for dy, dx in np.ndindex(3, 3):
            difference = padded[dy : dy + plane.shape[0], dx : dx + plane.shape[1]] - plane
            flux += (1 if 1 in (dy, dx) else 0.5) * difference * np.exp(-((difference / kappa) ** 2))
        plane = plane + 0.1429 * flux
    return plane


def gradient_kernel(sigma):
    radius = int(np.ceil(sigma * np.sqrt(-2 * np.log(0.01 * sigma * np.sqrt(2 * np.pi)))))
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    kernel = -x * np.exp(-(x**2 + y**2) / (2 * sigma**2))
    return kernel / np.sqrt((kernel**2).sum())


def foreground(image, sigma_g=1.1, epsilon=1, kappa=10, iterations=4, median=True, alpha=1, beta=1, gamma=1, delta=1):
    kernel, planes = gradient_kernel(sigma_g), []
    for plane in image:
        denoised = np.rint(ndimage.gaussian_filter(plane.astype(np.float32), 0.5))
        denoised = ndimage.median_filter(denoised, 3) if median else denoised
        diffused = perona_malik(denoised, kappa, iterations)
        scaled = np.pad((diffused - diffused.min()) / np.ptp(diffused), len(kernel), "symmetric")
        x, y = ndimage.convolve(scaled, kernel), ndimage.convolve(scaled, kernel.T)
        xx, xy, yy = ndimage.convolve(x, kernel), ndimage.convolve(x, kernel.T), ndimage.convolve(y, kernel.T)
        edges = alpha * np.hypot(x, y) + beta * np.maximum(xx + yy, 0) + epsilon * np.maximum(xy**2 - xx * yy, 0)
        mask = 0.5 * (1 + np.tanh(gamma - edges / delta))[len(kernel) : -len(kernel), len(kernel) : -len(kernel)]
        result = np.rint(denoised * mask).astype(image.dtype)
        planes.append(ndimage.binary_fill_holes(result > threshold_otsu(result)))
    return np.array(planes)
