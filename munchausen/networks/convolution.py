"""A convolution whose gradient stays fast inside a compiled loop.

On a CPU, XLA has fast kernels only for NHWC × HWIO convolutions. It rewrites other layouts to that
one at the top level of a program but not inside a loop, where the layouts that autodiff produces
run ten times slower. So the gradient is written out here in the fast layout.
"""

import functools

import flax.linen as nn
import jax
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]

_convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


class Conv(nn.Module):
    """A square 2-D convolution over [batch, h, w, channels]; use it in place of `nn.Conv`."""

    features: int
    size: int
    stride: int = 1
    padding: str = "SAME"
    kernel_init: nn.initializers.Initializer = nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (self.stride,) * 2, self.padding)
        return convolve(x, kernel, self.stride, tuple(padding)) + bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    return _convolve(x, kernel, (stride, stride), padding)


def _forward(x: Array, kernel: Array, stride: int, padding: Padding) -> tuple[Array, tuple[Array, Array]]:
    return convolve(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: Padding, inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    strides, size = (stride, stride), len(kernel)

    def in_fast_layout() -> tuple[Array, Array]:
        # A stride may leave the last rows and columns of the input unread.
        unread = [(n + sum(pad) - size) % stride for n, pad in zip(x.shape[1:3], padding, strict=True)]
        read = [(low, high - rest) for (low, high), rest in zip(padding, unread, strict=True)]
        full = [(size - 1 - low, size - 1 - high) for low, high in read]
        x_grad = _convolve(grad, kernel[::-1, ::-1].swapaxes(2, 3), (1, 1), full, lhs_dilation=strides)
        kernel_grad = _convolve(
            x.swapaxes(0, 3), grad.transpose(1, 2, 0, 3), (1, 1), read, rhs_dilation=strides
        )
        return x_grad, kernel_grad.transpose(1, 2, 0, 3)

    def by_autodiff() -> tuple[Array, Array]:
        return jax.vjp(lambda x, kernel: _convolve(x, kernel, strides, padding), x, kernel)[1](grad)

    return lax.platform_dependent(cpu=in_fast_layout, default=by_autodiff)


convolve.defvjp(_forward, _backward)
