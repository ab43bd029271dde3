"""Images of given labels as different microscopes might see them, unlike those of `bigseg simulate`."""

import numpy as np
from scipy import ndimage


def _field(rng, shape, sigma):
    """Smooth noise with a deviation of 1."""
    coarse = rng.normal(size=np.maximum(2, np.ceil(np.divide(shape, 2 * sigma)).astype(int) + 1)).astype("f4")
    field = ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1)
    return field / field.std()


def _record(light, rng, blur, axial, step, photons, fading, offset):
    light = ndimage.gaussian_filter(light, (axial * blur, blur, blur))[step // 2 :: step]
    light *= np.exp(-fading * np.linspace(0, 1, len(light)))[:, None, None]
    counts = rng.poisson(photons * (light + offset)) + rng.normal(0, 0.5, light.shape)
    return np.clip(np.rint(100 + 2000 * counts / photons), 0, 65535).astype("u2")


def membranes(
    labels, seed=0, blur=1.0, axial=3, step=3, photons=60, fading=1.0, cytoplasm=0.1, patchy=0.3, offset=0.01,
    outer=1.0, flat=1.0, nucleus=0.0, specks=0.0, grain=2.0, uneven=0.0, texture=0.5, haze=0.0, scatter=0.0,
):  # fmt: skip
    """`labels` have cubic voxels, of which every `step`-th slice is recorded. Returns the image and its labels.

    `outer` and `flat` dim the outer and the horizontal walls, and `nucleus` darkens the cytoplasm's middle.
    `haze` is light from out of focus, and `scatter` is more of it with depth.
    """
    rng, light = np.random.default_rng(seed), np.zeros(labels.shape, "f4")
    stain = np.r_[0, rng.lognormal(0, 0.25, labels.max())].astype("f4")[labels]
    own_brightness = rng.lognormal(0, uneven, 1009).astype("f4")
    for axis in range(3):
        ids, walls, own = (each.swapaxes(0, axis) for each in (labels, light, stain))
        wall = (ids[1:] != ids[:-1]) * np.maximum(own[1:], own[:-1]) * np.float32(0.3 * (1 if axis else flat))
        wall *= np.where(np.minimum(ids[1:], ids[:-1]) == 0, np.float32(outer), np.float32(1))
        wall *= own_brightness[(ids[1:].astype("i8") * ids[:-1] + ids[1:] + ids[:-1]) % len(own_brightness)]
        walls[1:] += wall
        walls[:-1] += wall
    inner = cytoplasm * stain * np.exp(texture * _field(rng, labels.shape, grain)) / 3
    if nucleus:
        depth = ndimage.distance_transform_cdt(ndimage.maximum_filter(light, 2)[::2, ::2, ::2] == 0, "taxicab")
        depth = depth.repeat(2, 0).repeat(2, 1).repeat(2, 2)[tuple(map(slice, labels.shape))]
        np.maximum.at(deepest := np.zeros(labels.max() + 1, depth.dtype), labels.ravel(), depth.ravel())
        inner *= 1 - nucleus * (depth > 0.55 * deepest[labels])
    light = light * np.exp(patchy * _field(rng, labels.shape, 2.5 * grain)) + inner
    light += 8 * stain * (rng.random(labels.shape, "f4") < specks)
    if haze or scatter:
        diffuse = ndimage.uniform_filter(ndimage.uniform_filter(light, (31, 15, 15)), (31, 15, 15))
        diffuse = ndimage.uniform_filter(diffuse, int(rng.choice([1, 41])))
        light += (haze + scatter * np.linspace(0, 1, len(light), dtype="f4")[:, None, None]) * diffuse
    return _record(light, rng, blur, axial, step, photons, fading, offset), labels[step // 2 :: step]


def packed_cells(rng, shape, diameter):
    """Curved and stretched Voronoi cells of many sizes, in a round organ or filling the volume."""
    from scipy.spatial import KDTree

    count = max(4, int(np.prod(shape) / (0.52 * diameter**3)))
    points = rng.uniform(-0.1, 1.1, (int(1.7 * count), 3)) * shape
    stretch = np.exp(rng.normal(0, 0.2, 3))
    for _ in range(rng.integers(1, 8)):
        apart = points - points[KDTree(points).query(points, 2)[1][:, 1]]
        points += 0.1 * diameter * apart / np.linalg.norm(apart, axis=1, keepdims=True)
    half = tuple(n // 2 for n in shape)
    places = np.stack([2 * at + 0.06 * diameter * _field(rng, half, diameter / 5) for at in np.indices(half)], axis=-1)
    lifted = np.c_[points * stretch, rng.uniform(0, 0.5 * diameter, len(points))]
    distance, nearest = KDTree(lifted).query(np.concatenate([places * stretch, np.zeros((*half, 1))], axis=-1))
    radii = np.multiply(shape, rng.uniform(0.25, 0.65, 3) * rng.choice([1, 1, 1, 9]))
    is_tissue = np.linalg.norm((points - np.divide(shape, 2)) / radii, axis=1) < 0.95
    is_near = np.linalg.norm((places - np.divide(shape, 2)) / radii, axis=-1) < 1.05
    return enlarged((nearest + 1) * (is_tissue[nearest] & is_near & (distance < diameter)), 2)


def _divided(labels, rng, share):
    """Some cells have divided, so that sizes differ."""
    labels, count = labels.astype("i4"), int(labels.max())
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        if box and rng.random() < share:
            where = np.argwhere(labels[box] == number)
            side = (where - where.mean(axis=0)) @ rng.normal(size=3)
            labels[box][tuple(where[side > np.quantile(side, rng.uniform(0.3, 0.7))].T)] = count + number
    return labels


def enlarged(labels, zoom):
    return labels[np.ix_(*((np.arange(int(n * zoom)) / zoom).astype(int) for n in labels.shape))]


def any_tissue(seed, real_shapes=None):
    """A membrane stain with everything drawn at random: the image, its labels and the voxel size."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    diameter, shape = between(16, 72), (112, 160, 160)
    if real_shapes is not None and rng.random() < 0.6:
        sides, cells = np.minimum(np.divide(shape, diameter / 33).astype(int), real_shapes.shape), np.zeros(1)
        while np.mean(cells > 0) < 0.2:
            start = rng.integers(real_shapes.shape - sides + 1)
            cells = real_shapes[tuple(map(slice, start, start + sides))]
        labels = enlarged(cells, diameter / 33)
    else:
        labels = packed_cells(rng, shape, diameter)
    labels = _divided(labels, rng, rng.choice([0, 0.3, 0.6]))
    step, blur = int(rng.integers(1, min(7, diameter / 5))), between(0.5, 1.5) * max(1, diameter / 35)
    image, truth = membranes(
        labels, seed, blur, between(1.3, 4.5), step, between(10, 2000), rng.uniform(0, 2.2), between(0.02, 0.4),
        rng.uniform(0.1, 0.45), between(0.002, 0.15), min(1, between(0.2, 1.8)), min(1, between(0.25, 1.5)),
        rng.choice([0, 0.5, 0.9]), rng.choice([0, 0, 1e-4, 5e-4]), diameter * between(1 / 25, 1 / 8),
        rng.uniform(0, 0.5), between(0.05, 0.6), rng.choice([0, 1, 1]) * between(0.2, 2),
        rng.choice([0, 1]) * between(0.5, 4),
    )  # fmt: skip
    # What acquisition and software do afterwards: denoise, cut off the dark, saturate, and reduce to 8 bits.
    image = ndimage.gaussian_filter(image.astype("f4"), rng.choice([0, 0, 0.7, 1.2]) * np.array([1 / step, 1, 1]))
    dark = np.median(image[truth == 0]) + image[truth == 0].std() if np.mean(truth == 0) > 0.05 else image.min()
    image = np.maximum(image - (dark if rng.random() < 0.25 else 90), 0)
    image = np.minimum(image / np.percentile(image, rng.choice([97, 99.5, 99.99])), 1) ** rng.choice([1, 1, 1, 0.6])
    return np.rint(255 * image).astype("u1"), np.ascontiguousarray(truth), (0.2 * step, 0.2, 0.2)


def nuclei(
    shape=(96, 160, 160), radius=8.0, fill=0.15, seed=0, blur=1.0, axial=2.5, step=2, photons=30, fading=0.7,
    spread=0.4, texture=0.25, haze=0.05, nucleolus=0.0,
):  # fmt: skip
    """Ellipsoids of several sizes and brightnesses, which may press on each other, in a haze."""
    rng, labels, depth = np.random.default_rng(seed), np.zeros(shape, "u4"), np.ones(shape, "f4")
    centres, radii = np.empty((0, 3)), np.empty(0)
    for _ in range(40_000):
        centre, own = rng.uniform(0, shape), radius * rng.lognormal(0, 0.13)
        if 4.19 * (radii**3).sum() > fill * labels.size:
            break
        if (np.linalg.norm(centres - centre, axis=1) < 0.92 * (radii + own)).any():
            continue
        centres, radii = np.r_[centres, [centre]], np.r_[radii, own]
        box = tuple(slice(max(0, int(c - 1.7 * own)), int(c + 1.7 * own) + 1) for c in centre)
        offsets = np.moveaxis(np.indices(depth[box].shape), 0, -1) + [part.start for part in box] - centre
        stretch = np.exp(rng.uniform(0, 0.35) * np.array([1, -0.3, -0.7]))
        inside = np.linalg.norm(offsets @ np.linalg.qr(rng.normal(size=(3, 3)))[0] / (own * stretch), axis=-1)
        labels[box][inside < depth[box]] = len(radii)
        np.minimum(depth[box], inside, out=depth[box], casting="unsafe")
    light = np.r_[0, rng.lognormal(0, spread, len(radii))].astype("f4")[labels] * (depth >= nucleolus)
    light *= np.exp(texture * _field(rng, shape, radius / 6))
    light += haze * np.exp(0.4 * _field(rng, shape, 3 * radius))
    return _record(light, rng, blur, axial, step, photons, fading, 0), labels[step // 2 :: step]
