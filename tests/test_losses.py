import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from birdnd.models.networks import OutlierHead
from birdnd.training.losses import binary_loss, class_losses
from tests.support import settings_of

LOG_P = torch.tensor([0.7, 0.2, 0.1], dtype=torch.float64).log()
logit_lists = st.lists(st.floats(-8, 8), min_size=2, max_size=6)


def loss_of(text):
    return settings_of(*f"loss={text}".split()).loss


@pytest.mark.parametrize(
    ("loss", "first", "last"),
    [
        ("ce", 0.356675, 2.302585),
        ("bce", 0.356675, 2.302585),
        ("lq loss.q=0.3", 0.338255, 1.662709),
        ("lsoft loss.beta=0.7", 0.490218, 1.852355),
    ],
)
def test_reference_values(loss, first, last):
    assert class_losses(LOG_P, loss_of(loss))[[0, 2]].tolist() == pytest.approx(
        [first, last], abs=1e-6
    )


@given(logit_lists)
def test_limits_of_lq_and_lsoft(logits):
    log_p = torch.tensor(logits).log_softmax(0)
    for loss, expected in [
        ("lq loss.q=1e-8", -log_p),
        ("lq loss.q=1", 1 - log_p.exp()),
        ("lsoft loss.beta=1", -log_p),
    ]:
        torch.testing.assert_close(class_losses(log_p, loss_of(loss)), expected)


@given(logit_lists, st.floats(0, 1))
def test_ce_per_species_is_bce(logits, target):
    logits = torch.tensor(logits)
    targets = torch.full_like(logits, target)
    expected = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    torch.testing.assert_close(binary_loss(logits, targets, loss_of("ce")), expected)


def test_lq_is_linear_in_a_mixed_target_and_zero_when_right():
    lq = loss_of("lq")
    absent, mixed, present = binary_loss(torch.full((3,), 30.0), torch.tensor([0, 0.25, 1]), lq)
    assert present == pytest.approx(0, abs=1e-6)
    assert mixed == pytest.approx(0.75 * absent)


def test_a_detector_is_trained_as_a_two_class_softmax():
    head, features, classes = OutlierHead(8).eval(), torch.randn(6, 8), torch.tensor([0, 1] * 3)
    expected = cross_entropy(torch.nn.Sequential(*head)(features), classes)
    found = binary_loss(head(features), classes.float()[:, None], loss_of("ce")).mean()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("loss", ["ce", "lq", "lsoft"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_finite_at_extreme_logits(loss, dtype):
    logits = torch.tensor([-100, -100, 100, 100], dtype=dtype, requires_grad=True)
    values = binary_loss(logits, torch.tensor([0.0, 1, 0, 1]), loss_of(loss))
    values.sum().backward()
    assert values.isfinite().all() and logits.grad.isfinite().all()
