"""Levenberg-Marquardt: Gauss-Newton steps on the squared error, damped until they help."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training.perturbations import Perturbation

MAX_PARAMETERS = 6000  # each step solves a system of this size
CHUNK_ROWS = 4096


def responses(network: Network, inputs: Tensor) -> Tensor:
    """What is fitted: the class's number, or the probabilities."""
    outputs = network.outputs(inputs)
    return outputs if network.architecture.regression else outputs.softmax(1)


def jacobian(network: Network, inputs: Tensor) -> Tensor:
    """Each response of each example by each parameter.

    An example's response depends only on its own row of a layer's output, so one backward pass gives all the rows.
    """
    seen: list[tuple[Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda _, given, made: seen.append((given[0], made))) for layer in network.layers
    ]
    try:
        fitted = responses(network, inputs)
    finally:
        for hook in hooks:
            hook.remove()
    blocks = []
    for column in fitted.T:
        slopes = torch.autograd.grad(column.sum(), [made for _, made in seen], retain_graph=True)
        pairs = zip(slopes, (given.detach() for given, _ in seen), strict=True)
        blocks.append(torch.cat([p for s, x in pairs for p in ((s[:, :, None] * x[:, None, :]).flatten(1), s)], 1))
    return torch.stack(blocks, 1).flatten(0, 1)


def fit_levenberg(
    network: Network, examples: Examples, iterations: int, perturbations: Sequence[Perturbation] = ()
) -> None:
    """Perturbations are drawn once, because every step must see the same data."""
    parameters = list(network.parameters())
    if (count := sum(parameter.numel() for parameter in parameters)) > MAX_PARAMETERS:
        raise BadInput(f"Levenberg-Marquardt takes at most {MAX_PARAMETERS:,} weights, and this net has {count:,}")
    windows = network.scaled(torch.from_numpy(examples.windows())).float()
    labels = torch.from_numpy(examples.labels)
    for perturb in perturbations:
        windows = perturb(network, windows, labels)
    inputs = network.inputs(windows)
    targets = labels[:, None].float() if network.architecture.regression else torch.eye(network.classes)[labels]

    def errors_at(weights: Tensor) -> Tensor:
        vector_to_parameters(weights, parameters)
        with torch.no_grad():
            return responses(network, inputs) - targets

    weights = parameters_to_vector(parameters).detach()
    damping = 1.0
    errors = errors_at(weights)
    for _ in track(range(iterations), "Training"):
        curvature = torch.zeros(count, count, dtype=torch.float64)
        slope = torch.zeros(count, dtype=torch.float64)
        for part, part_errors in zip(inputs.split(CHUNK_ROWS), errors.split(CHUNK_ROWS), strict=True):
            rows = jacobian(network, part)
            curvature += rows.T @ rows
            slope += rows.T @ part_errors.flatten()
        while damping < 1e10:
            factor, failed = torch.linalg.cholesky_ex(curvature + damping * torch.eye(count))
            trial = weights if failed else weights - torch.cholesky_solve(slope[:, None], factor)[:, 0].float()
            if (trial_errors := errors_at(trial)).square().sum() < errors.square().sum():
                weights, errors, damping = trial, trial_errors, damping / 5
                break
            damping *= 4
        else:
            break
    vector_to_parameters(weights, parameters)
