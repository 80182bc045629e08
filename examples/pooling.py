"""Max and average pooling of an (H, W, C) image, each as one map-reduce."""

import numpy as np

import sima_kernels as sk


def _windows(image, size, stride):
    """Loops over output rows, columns and channels, then over the two axes of a window."""
    height, width, channels = image.shape
    rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
    return {
        "loops": (rows, columns, channels, size, size),
        "reduced": 2,
        "maps": [lambda y, x, c, dy, dx: (stride * y + dy, stride * x + dx, c)],
    }


def max_pool(image, size=3, stride=2):
    return sk.map_reduce(np.maximum, -np.inf, [image], **_windows(image, size, stride))


def average_pool(image, size=2, stride=2):
    return sk.map_reduce_post(
        np.add, 0, [image], post=lambda total: total / size**2, **_windows(image, size, stride)
    )


if __name__ == "__main__":
    image = np.arange(25, dtype=np.float32).reshape(5, 5, 1)
    print("maximum:", max_pool(image)[..., 0], sep="\n")
    print("average:", average_pool(image)[..., 0], sep="\n")
