"""A small network over descriptors, with its gradients, in NumPy."""

from collections.abc import Sequence

import numpy as np

from fastlm.kernels.image.channels import DESCRIPTOR_SIZE
from fastlm.kernels.training.descent import adam_step, muon_step
from fastlm.network.layers import Layer, padded

DESCRIPTOR_MEAN = 0.8  # subtracted while learning, then folded into the first biases
RATE = 8e-3


def rate_at(step: int, n_steps: int) -> float:
    """Warm up, then fall linearly to zero."""
    return RATE * min((step + 1) / 20, 1.0) * (1 - step / n_steps)


class Dense:
    """A learning layer over (groups, batch, n_in) inputs."""

    def __init__(
        self,
        rng: np.random.Generator,
        sizes: tuple[int, int, int],
        rectified: bool,
        shared: bool = False,
        gain: float = 1.0,
    ) -> None:
        groups, n_in, n_out = sizes
        weights = rng.standard_normal((1 if shared else groups, n_in, n_out), np.float32)
        self.weights = weights * np.float32(gain / n_in**0.5)
        self.biases = np.zeros((groups, 1, n_out), np.float32)
        self.momentum = np.zeros_like(self.weights)
        self.bias_moments = np.zeros((2, self.biases.size), np.float32)
        self.rectified = rectified

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ self.weights
        outputs += self.biases
        return np.maximum(outputs, 0, out=outputs) if self.rectified else outputs

    def backward(
        self,
        inputs: np.ndarray,
        outputs: np.ndarray,
        slopes: np.ndarray,
        rate: float,
        decay: float,
        to_inputs: bool = True,
    ) -> np.ndarray:
        """Take one step against the loss's `slopes` at the outputs; return those at the inputs."""
        if self.rectified:
            slopes = slopes * (outputs > 0)
        earlier = slopes @ self.weights.transpose(0, 2, 1) if to_inputs else slopes
        gradient = inputs.transpose(0, 2, 1) @ slopes
        if len(self.weights) == 1 < len(gradient):
            gradient = gradient.sum(0, keepdims=True)
        bias_slopes = np.ones(slopes.shape[1], np.float32) @ slopes
        adam_step(self.biases.ravel(), bias_slopes.ravel(), *self.bias_moments, rate, 0.0)
        muon_step(self.weights, np.ascontiguousarray(gradient), self.momentum, rate, decay)
        return earlier

    def finish(self, input_mean: float = 0.0) -> Layer:
        biases = self.biases[:, 0] - input_mean * self.weights.sum(1)
        return Layer.quantise(self.weights, biases, self.rectified)


class Network:
    """The learning form of a `Stage`: local layers on each descriptor, then joint layers."""

    def __init__(
        self,
        rng: np.random.Generator,
        n_landmarks: int,
        n_points: int,
        local: Sequence[int],
        joint: Sequence[int],
    ) -> None:
        self.n_landmarks, self.direct = n_landmarks, n_landmarks == n_points
        self.local, width = [], DESCRIPTOR_SIZE
        for index, size in enumerate(local):
            last = index == len(local) - 1
            sizes = n_landmarks, width, size
            self.local.append(Dense(rng, sizes, not last, gain=0.5 if last else 2))
            width = size
        if self.direct:
            self.local[-1].weights[..., :2] = 0
        self.joint, width = [], n_landmarks * width + padded(2 * n_points)
        for index, size in enumerate(joint):
            self.joint.append(Dense(rng, (1, width, size), rectified=index > 0))
            width = size
        self.joint.append(Dense(rng, (1, sum(joint), padded(2 * n_points + 1)), False, gain=0))

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Map the result of `observe`, which it overwrites, to (n, 2N + 1 or more) results."""
        count, split = len(inputs), self.n_landmarks * DESCRIPTOR_SIZE
        inputs[:, :split] -= DESCRIPTOR_MEAN
        self._local = [inputs[:, :split].reshape(count, self.n_landmarks, -1).transpose(1, 0, 2)]
        for layer in self.local:
            self._local.append(layer.forward(self._local[-1]))
        own = self._local[-1].transpose(1, 0, 2)
        self._joint = [np.concatenate([own.reshape(count, -1), inputs[:, split:]], 1)[None]]
        for layer in self.joint[:-1]:
            self._joint.append(layer.forward(self._joint[-1]))
        self._hidden = np.concatenate(self._joint[1:], 2)
        results = self.joint[-1].forward(self._hidden)[0]
        if self.direct:
            results[:, : 2 * self.n_landmarks] += own[..., :2].reshape(count, -1)
        return results

    def backward(self, slopes: np.ndarray, rate: float, decay: float) -> None:
        """Learn from the loss's slopes at the results of the last `forward`."""
        count = len(slopes)
        skipped = self.joint[-1].backward(self._hidden, slopes, slopes[None], rate, decay)
        flowing: np.ndarray | int = 0
        for index in reversed(range(len(self.joint) - 1)):
            inputs, outputs = self._joint[index : index + 2]
            skipped, own = np.split(skipped, [-outputs.shape[2]], 2)
            flowing = self.joint[index].backward(inputs, outputs, own + flowing, rate, decay)
        width = self.n_landmarks * self._local[-1].shape[2]
        local = np.asarray(flowing)[0, :, :width].reshape(count, self.n_landmarks, -1)
        if self.direct:
            local[..., :2] += slopes[:, : 2 * self.n_landmarks].reshape(count, -1, 2)
        local = local.transpose(1, 0, 2)
        for index in reversed(range(len(self.local))):
            inputs, outputs = self._local[index : index + 2]
            local = self.local[index].backward(inputs, outputs, local, rate, decay, index > 0)

    def state(self) -> dict[str, np.ndarray]:
        """Return the live arrays that learning changes."""
        names = "weights", "biases", "momentum", "bias_moments"
        layers = enumerate(self.local + self.joint)
        return {f"{index}/{name}": getattr(each, name) for index, each in layers for name in names}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self.state().items():
            array[...] = state[name]

    def finish(self) -> tuple[tuple[Layer, ...], tuple[Layer, ...]]:
        """Return the local and the joint layers, with 8-bit weights."""
        local = self.local[0].finish(DESCRIPTOR_MEAN), *(each.finish() for each in self.local[1:])
        return local, tuple(layer.finish() for layer in self.joint)
