import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen.agents import Agent
from munchausen.envs.spaces import read_spaces
from munchausen.networks import ConvNet, NoisyDense
from munchausen.networks.convolution import convolve, convolve_patches
from munchausen.networks.encoding import encode
from munchausen.spec import Field, Spec
from tests import probes
from tests.helpers import experiment

PONG = Spec(Field((84, 84), "uint8", 0, 255), 6)


def shapes(agent):
    return jax.eval_shape(lambda: agent.network(PONG).init_params(jax.random.key(0)))


@pytest.mark.parametrize(
    ("name", "dopamines"),
    [("dqn", 4_046_502), ("c51", 4_200_402), ("qr_dqn", 4_659_024), ("iqn", 4_549_862), ("rainbow", 8_375_146)],
)
def test_atari_networks_have_as_many_parameters_as_dopamines(name, dopamines):
    agent = experiment(name, "ALE/Pong-v5", "Agent.dueling_streams = 'shared'").agent
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes(agent))) == dopamines


@pytest.mark.parametrize(("torso", "features"), [(ConvNet(), 7744), (ConvNet(padding="VALID"), 3136)])
def test_padding_sets_the_number_of_features(torso, features):
    assert shapes(Agent(torso=torso))["hidden"]["Dense_0"]["kernel"].shape == (features, 512)


@settings(max_examples=25)
@given(st.integers(5, 13), st.integers(5, 13), st.integers(1, 5), st.integers(1, 4), st.sampled_from(["SAME", "VALID"]))
def test_the_written_out_convolution_gradient_is_autodiffs(height, width, size, stride, padding):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, height, width, 3), np.float32), rng.random((size, size, 3, 4), np.float32)
    pads = tuple(jax.lax.padtype_to_pads((height, width), (size, size), (stride, stride), padding))

    def plain(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, ("NHWC", "HWIO", "NHWC"))

    def gradients(function):
        return jax.grad(lambda x, kernel: jnp.sin(function(x, kernel)).sum(), (0, 1))(x, kernel)

    for pair in zip(
        *jax.jit(lambda: (gradients(lambda x, k: convolve(x, k, stride, pads)), gradients(plain)))(), strict=True
    ):
        np.testing.assert_allclose(*pair, atol=1e-3, strict=True)


@settings(max_examples=15)
@given(st.integers(8, 13), st.integers(8, 13), st.integers(1, 2), st.integers(1, 4), st.sampled_from(["SAME", "VALID"]))
def test_the_product_on_patches_is_the_convolution(height, width, tiles, stride, padding):
    rng = np.random.default_rng(0)
    size = tiles * stride
    x, kernel, bias = (rng.random(shape, np.float32) for shape in [(2, height, width, 3), (size, size, 3, 4), 4])
    pads = tuple(jax.lax.padtype_to_pads((height, width), (size, size), (stride, stride), padding))
    both = jax.jit(lambda: (convolve_patches(x, kernel, bias, stride, pads), convolve(x, kernel, stride, pads) + bias))
    np.testing.assert_allclose(*both(), rtol=1e-5, strict=True)


def test_noise_is_factorised_and_shared_by_a_batch():
    layer, inputs = NoisyDense(300, 0.5), jnp.concatenate([jnp.eye(400), jnp.zeros((2, 400))])
    variables = layer.init(jax.random.key(0), inputs)
    noise = layer.apply(variables, inputs, rngs={"noise": jax.random.key(1)}) - layer.apply(variables, inputs)
    np.testing.assert_equal(np.asarray(noise[-1]), np.asarray(noise[-2]))
    on_weights = np.asarray(noise[:400] - noise[-1]) / (0.5 / 20)
    assert np.linalg.matrix_rank(on_weights, tol=1e-2) == 1
    assert np.mean(on_weights**2) == pytest.approx(2 / np.pi, rel=0.2)  # (E|x|)² for a standard normal.


def test_encoding_of_each_kind_of_space():
    env = probes.Mixed()
    spec = read_spaces(env.observation_space, env.action_space)
    raw = {"colour": 1, "parts": ([0, 1], [2, 3]), "reading": [7.5, -2]}
    encoded = encode(spec.observation, jax.tree.map(lambda array: array[:, None], spec.pack([raw])))
    assert jax.tree.map(lambda array: str(array[0]), encoded) == {
        "colour": "[0. 0. 1.]",
        "parts": ("[0. 1.]", "[0. 1. 0. 0. 0. 1.]"),
        "reading": "[ 7.5 -2. ]",
    }
    bounded = Field((2,), "float32", [0, -1e30], [10, 1e30])
    assert encode(bounded, jnp.array([[[10.0, 3.0]]])).tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("shape", "channels"), [((40, 50), 2), ((40, 50, 3), 6), ((3, 40, 50), 6), ((4, 40, 50, 3), 24)]
)
def test_images_come_out_with_channels_last(shape, channels):
    image = encode(Field(shape, "uint8", 0, 255), jnp.full((1, 2, *shape), 255, jnp.uint8))
    np.testing.assert_allclose(image, np.ones((1, 40, 50, channels), np.float32), strict=True)


@pytest.mark.parametrize(("shape", "axes"), [((12, 8, 8), (1, 2)), ((8, 8, 12), (0, 1)), ((10, 10, 10), (0, 1))])
def test_a_square_board_is_found_whatever_its_channels(shape, axes):
    assert Field(shape, "bool", 0, 1).image_axes == axes


def test_a_noisy_layer_gives_a_row_the_same_output_in_a_small_batch_and_a_large_one():
    layer, key = NoisyDense(3, 0.5), jax.random.key(0)
    inputs = jax.random.normal(key, (6, 4))
    variables = layer.init(key, inputs)
    small, large = (layer.apply(variables, rows, rngs={"noise": key}) for rows in (inputs[:2], inputs))
    np.testing.assert_allclose(small, large[:2], atol=1e-6)
    assert not np.allclose(large, layer.apply(variables, inputs))


def test_the_background_is_the_mean_of_the_training_images():
    torso = ConvNet((), (), (), subtract_background=True)
    first, second, seen = np.random.default_rng(0).random((3, 4, 2, 2, 1), np.float32)
    variables = torso.init(jax.random.key(0), first)
    for images in (first, second):
        _, variables = torso.apply(variables, images, train=True, mutable=True)
    wanted = 8 * (seen - np.mean([first, second], axis=(0, 1)))
    np.testing.assert_allclose(torso.apply(variables, seen), wanted.reshape(4, -1), atol=1e-5)
