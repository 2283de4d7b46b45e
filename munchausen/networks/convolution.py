"""A convolution that stays fast inside a compiled loop, in one of two forms.

As a matrix product on the image's patches, it is faster on a CPU for a grid with few channels. On a GPU it then stays
within one CUDA graph, which in older versions of JAX each call of cuDNN cuts in two.

Otherwise it is XLA's own. On a CPU, XLA has fast kernels only for NHWC × HWIO convolutions. It rewrites other layouts
to that one at the top level of a program but not inside a loop, where the layouts that autodiff produces run ten times
slower. So the gradient is written out here in the fast layout.
"""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from munchausen.networks.layers import spectrally_normalised

Padding = tuple[tuple[int, int], ...]

_LARGEST_CPU_PATCH = 64
_LARGEST_GRID = 2_048
MOST_PATCH_NUMBERS = 2**24  # On a GPU, larger patches are left to cuDNN, which needs no memory for them.

_convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


class Conv(nn.Module):
    """A square 2-D convolution over [batch, h, w, channels]."""

    features: int
    size: int
    stride: int = 1
    padding: str = "SAME"
    kernel_init: nn.initializers.Initializer = nn.initializers.xavier_uniform()
    spectral_norm: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (self.stride,) * 2, self.padding)
        kernel = spectrally_normalised(kernel) if self.spectral_norm else kernel
        as_product = functools.partial(convolve_patches, stride=self.stride, padding=tuple(padding))

        def directly(x: Array, kernel: Array, bias: Array) -> Array:
            return convolve(x, kernel, self.stride, tuple(padding)) + bias

        is_small_grid = self.stride == 1 and math.prod(x.shape[1:]) <= _LARGEST_GRID
        if is_small_grid and self.size**2 * x.shape[-1] <= _LARGEST_CPU_PATCH:
            # Without the barrier, XLA would gather and convert each pixel again for each patch that it is in.
            return as_product(lax.optimization_barrier(x), kernel, bias)
        if self.size % self.stride or x.size * (self.size // self.stride) ** 2 > MOST_PATCH_NUMBERS:
            return directly(x, kernel, bias)
        # Patches that do not overlap take no more memory than the image does.
        on_cpu = as_product if self.size == self.stride else directly
        return lax.platform_dependent(x, kernel, bias, cuda=as_product, cpu=on_cpu, default=directly)


def convolve_patches(x: Array, kernel: Array, bias: Array, stride: int, padding: Padding) -> Array:
    """The convolution and its bias as one matrix product. The kernel's size must be a multiple of the stride."""
    size, _, channels, features = kernel.shape
    tiles = size // stride
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    height, width = ((length - size) // stride + 1 for length in x.shape[1:3])
    # Among blocks of stride × stride pixels the stride is 1, so a patch takes only a few slices.
    x = x[:, : (height + tiles - 1) * stride, : (width + tiles - 1) * stride]
    blocks = x.reshape(len(x), -1, stride, width + tiles - 1, stride * channels).swapaxes(2, 3)
    rows = [
        jnp.concatenate([blocks[:, row : row + height, column : column + width] for column in range(tiles)], axis=-1)
        for row in range(tiles)
    ]
    patches = jnp.concatenate([row.reshape(len(x), height, width, -1) for row in rows], axis=-1)
    matrix = kernel.reshape(-1, features)
    return (patches.reshape(-1, len(matrix)) @ matrix + bias).reshape(len(x), height, width, features)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    return _convolve(x, kernel, (stride, stride), padding)


def _forward(x: Array, kernel: Array, stride: int, padding: Padding) -> tuple[Array, tuple[Array, Array]]:
    return convolve(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: Padding, inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs

    def in_fast_layout() -> tuple[Array, Array]:
        return _input_gradient(x, kernel, grad, stride, padding), _kernel_gradient(x, kernel, grad, stride, padding)

    def by_autodiff() -> tuple[Array, Array]:
        return jax.vjp(lambda x, kernel: _convolve(x, kernel, (stride, stride), padding), x, kernel)[1](grad)

    return lax.platform_dependent(cpu=in_fast_layout, default=by_autodiff)


def _kernel_gradient(x: Array, kernel: Array, grad: Array, stride: int, padding: Padding) -> Array:
    """Correlates the input with the output's gradient, with the batch in the place of channels."""
    taps = _convolve(x.swapaxes(0, 3), grad.transpose(1, 2, 0, 3), (1, 1), padding, rhs_dilation=(stride, stride))
    # Rows that the stride leaves unread would add taps beyond the kernel.
    return taps.transpose(1, 2, 0, 3)[: len(kernel), : len(kernel)]


def _input_gradient(x: Array, kernel: Array, grad: Array, stride: int, padding: Padding) -> Array:
    """A transposed convolution that multiplies no inserted zeros: each output is a stride × stride tile."""
    size, _, inputs, outputs = kernel.shape
    tiles = -(-size // stride)
    kernel = jnp.pad(kernel, [(0, tiles * stride - size)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(tiles, stride, tiles, stride, inputs, outputs)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(tiles, tiles, outputs, -1)
    if stride == 1:
        return _convolve(grad, kernel, (1, 1), [(size - 1 - low, size - 1 - high) for low, high in padding])
    tiled = _convolve(grad, kernel, (1, 1), [(tiles - 1, tiles - 1)] * 2)
    batch, rows, columns, _ = tiled.shape
    padded = tiled.reshape(batch, rows, columns, stride, stride, inputs).swapaxes(2, 3)
    padded = padded.reshape(batch, rows * stride, columns * stride, inputs)
    edges = [(-low, x.shape[axis] + low - padded.shape[axis], 0) for axis, (low, _) in enumerate(padding, 1)]
    return lax.pad(padded, jnp.zeros((), padded.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


convolve.defvjp(_forward, _backward)
