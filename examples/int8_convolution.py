"""An int8 convolution that sums in int32 and dequantizes each sum as it is stored."""

import numpy as np

import sima_kernels as sk


def convolve(image, weights, scales, biases):
    """`image` is (H, W, C) and `weights` (KH, KW, C, F). Each filter has a scale and a bias."""
    height, width, channels = image.shape
    taps_down, taps_across, _, filters = weights.shape
    rows, columns = height - taps_down + 1, width - taps_across + 1
    return sk.map_reduce_post(
        lambda total, pixel, weight: total + pixel.astype("int32") * weight.astype("int32"),
        0,
        [image, weights],
        dtype="int32",
        loops=(rows, columns, filters, taps_down, taps_across, channels),
        reduced=3,
        maps=[lambda y, x, f, dy, dx, c: (y + dy, x + dx, c), sk.proj_map((3, 4, 5, 2))],
        post=lambda total, scale, bias: total.astype("float32") * scale + bias,
        post_inputs=[scales, biases],
        post_maps=[sk.proj_map((2,))] * 2,
    )


def made_up_layer(side=56, channels=8, filters=32):
    """The arguments of `convolve` for a square image and 3x3 filters."""
    rng = np.random.default_rng(0)
    return (
        rng.integers(-128, 128, (side, side, channels), np.int8),
        rng.integers(-128, 128, (3, 3, channels, filters), np.int8),
        rng.uniform(1e-5, 1e-4, filters).astype(np.float32),
        rng.normal(size=filters).astype(np.float32),
    )


if __name__ == "__main__":
    features = convolve(*made_up_layer())
    print(features.dtype, features.shape, "beginning", features[0, 0, :4])
