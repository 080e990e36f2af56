import numpy as np
import pytest
import torch

from dist_pg.config import LearnerConfig
from dist_pg.learning import optimizer
from dist_pg.learning.optimizer import Optimizer


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.6, 0.99), (0.0, 0.5)])
def test_adam_equals_torchs(betas):
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    adam = Optimizer(ours, LearnerConfig(max_grad_norm=2, beta1=betas[0], beta2=betas[1]))
    reference = torch.optim.Adam(theirs.parameters(), lr=0.1, betas=betas)
    for _ in range(20):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = mine.grad.normal_().clone()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        adam.step(0.1)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(4, 4), (4, 3), (5, 1), (70, 3), (3, 70)])
def test_soap_equals_its_formula(shape):
    """With the momentum kept on the matrix's own axes, as in the paper."""
    layer = torch.nn.Linear(*reversed(shape), bias=False).double()
    settings = LearnerConfig(max_grad_norm=np.inf, beta1=0.9, beta2=0.999)
    soap = Optimizer(layer, settings, rotated=[layer.weight])
    generator, weight = np.random.default_rng(0), layer.weight.detach().numpy().copy()
    axes, moments = [np.eye(n) for n in shape], [np.zeros((n, n)) for n in shape]
    mean = square = np.zeros(shape)
    # Until the moments have full rank, rounding would choose some of the axes.
    soap.restore({"count": torch.tensor(41)})
    for step in range(42, 200):
        gradient = generator.normal(size=shape) * np.arange(1, shape[0] + 1)[:, None]
        layer.weight.grad.copy_(torch.tensor(gradient))
        soap.step(0.1)
        soap.adapt_axes()

        left, right = axes
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * (left.T @ gradient @ right) ** 2
        spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        weight -= 0.1 * left @ (left.T @ mean @ right / (1 - 0.9**step) / spread) @ right.T
        for side, product in enumerate([gradient @ gradient.T, gradient.T @ gradient]):
            if step % 4 == 1:
                moments[side] = 0.98 * moments[side] + product
            if step % 80 == 1 and shape[side] <= 64:
                images = moments[side] @ axes[side]
                largest_first = np.argsort(-np.diag(axes[side].T @ images))
                axes[side] = np.linalg.qr(images[:, largest_first]).Q[:, ::-1]
    np.testing.assert_allclose(layer.weight.detach(), weight, atol=1e-9)


def error_while_fitting(seed, *, is_rotated):
    """A network learns another one from correlated inputs, which change on the way."""
    torch.manual_seed(seed)
    goal, network = (
        torch.nn.Sequential(torch.nn.Linear(12, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
        for _ in range(2)
    )
    matrices = [each for each in network.parameters() if is_rotated and each.ndim > 1]
    fitting = Optimizer(network, LearnerConfig(), matrices)
    first, last = (torch.randn(12, 12) * 0.7 ** torch.arange(12)[:, None] for _ in range(2))
    errors = []
    for progress in np.linspace(0, 1, 800):
        inputs = torch.randn(128, 12) @ first.lerp(last, progress)
        error = (network(inputs) - goal(inputs).detach()).square().mean()
        fitting.differentiate(error)
        fitting.step(0.01 * (1 - progress))
        fitting.adapt_axes()
        errors.append(error.item())
    return np.mean(errors[200:])


def test_iterated_axes_learn_as_well_as_exact_ones(monkeypatch):
    def typical_error(**options):
        return np.exp(np.mean([np.log(error_while_fitting(x, **options)) for x in range(6)]))

    iterated, plain = typical_error(is_rotated=True), typical_error(is_rotated=False)
    monkeypatch.setattr(optimizer, "EXACT_STEPS", 10**9)
    exact = typical_error(is_rotated=True)
    assert iterated < 1.15 * exact  # Rounding alone moves one seed by a tenth.
    assert iterated < 0.8 * plain


def test_a_log_std_has_its_own_learning_rate():
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    settings = LearnerConfig(max_grad_norm=np.inf, beta1=0.9, beta2=0.999)
    adam = Optimizer(ours, settings, log_stds=[ours.bias])
    groups = [{"params": [theirs.weight], "lr": 0.1}, {"params": [theirs.bias], "lr": 0.4}]
    reference = torch.optim.Adam(groups)
    for _ in range(5):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = mine.grad.normal_().clone()
        adam.step(0.1, std_lr_factor=4)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
