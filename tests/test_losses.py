from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from birdnd.components import CONFIGS
from birdnd.metrics import species_rankings
from birdnd.models.heads import Detector, OutlierHead
from birdnd.models.networks import Network
from birdnd.training import loop
from birdnd.training.batches import Batch
from birdnd.training.criteria import Presence
from birdnd.training.losses.loss import Loss
from birdnd.training.losses.nnpu import nnpu_risk
from tests.support import recipe_of

LOG_P = torch.tensor([0.7, 0.2, 0.1], dtype=torch.float64).log()
LOSSES = sorted(path.stem for path in (CONFIGS / "loss").glob("*.yaml"))
ONLY_PASSIVE = "anl loss.alpha=0 loss.beta=1 loss.gamma=0.5"
AS_THEY_ARE = Network(None, torch.nn.Identity())
logit_lists = st.lists(st.floats(-8, 8), min_size=2, max_size=6)


@cache
def loss_of(text):
    return recipe_of(*f"loss={text}".split()).loss.build(Loss, "loss")


def value_of(criterion, network, batch, loss):
    return criterion(batch.inputs, network, batch, loss)


def batch_of(inputs, targets, unlisted=True):
    return Batch(inputs[:, None], targets, torch.full((len(inputs),), unlisted))


@pytest.mark.parametrize(
    ("loss", "first", "last"),
    [
        ("ce", 0.356675, 2.302585),
        ("bce", 0.356675, 2.302585),
        ("lq loss.q=0.3", 0.338255, 1.662709),
        ("lsoft loss.beta=0.7", 0.490218, 1.852355),
        ("mae", 0.3, 0.9),
        ("rce", 2.763102, 8.289306),
        ("focal loss.gamma=0.5", 0.195359, 2.184424),
        ("nce", 0.083556, 0.539412),
        ("nfl loss.gamma=0.5", 0.051150, 0.571942),
        ("nmae", 0.15, 0.45),
        ("nrce", 0.15, 0.45),
        (f"{ONLY_PASSIVE} loss.passive=nnce", 0.642481, 0.686621),
        (f"{ONLY_PASSIVE} loss.passive=nnfl", 0.642467, 0.687130),
    ],
)
def test_reference_values(loss, first, last):
    values = loss_of(loss)(LOG_P)
    assert values[[0, 2]].tolist() == pytest.approx([first, last], abs=1e-6)


@pytest.mark.parametrize("active", ["nce", "nfl"])
@pytest.mark.parametrize("passive", ["mae", "rce", "nmae", "nrce"])
def test_apl_is_the_sum_of_its_parts(active, passive):
    apl = loss_of(f"apl loss.active={active} loss.passive={passive} loss.alpha=2 loss.beta=3")
    parts = 2 * loss_of(active)(LOG_P) + 3 * loss_of(passive)(LOG_P)
    torch.testing.assert_close(apl(LOG_P), parts)


def test_anl_adds_the_sum_of_absolute_weights():
    network = Network(None, torch.nn.Linear(3, 1))
    batch = batch_of(torch.randn(4, 3), torch.ones(4, 1))
    with_l1, without = (
        value_of(Presence(), network, batch, loss_of(f"anl loss.delta={d}")) for d in (2, 0)
    )
    size = network.head.weight.abs().sum() + network.head.bias.abs().sum()
    torch.testing.assert_close(with_l1 - without, 2 * size)


@given(logit_lists)
def test_limits_of_lq_lsoft_and_focal(logits):
    log_p = torch.tensor(logits).log_softmax(0)
    for loss, expected in [
        ("lq loss.q=1e-8", "ce"),
        ("lq loss.q=1", "mae"),
        ("lsoft loss.beta=1", "ce"),
        ("focal loss.gamma=0", "ce"),
    ]:
        torch.testing.assert_close(*(loss_of(each)(log_p) for each in (loss, expected)))


@pytest.mark.parametrize("name", ["mae", "rce", "nce", "nfl", "nmae", "nrce", "apl", "anl"])
def test_noise_tolerant_losses_add_up_to_a_constant(name):
    log_p = (4 * torch.randn(200, 5, generator=torch.manual_seed(0))).double().log_softmax(1)
    totals = loss_of(name)(log_p).sum(dim=1)
    assert totals.max() - totals.min() < 1e-9


def test_among_two_classes_the_passive_losses_are_one():
    logits = torch.linspace(-6, 6, 25)
    mae, nmae, nrce, rce = (
        loss_of(name).binary(logits)[0] for name in ("mae", "nmae", "nrce", "rce")
    )
    torch.testing.assert_close([nmae, nrce, rce / 9.210340], [mae] * 3)


@given(logit_lists, st.floats(0, 1))
def test_ce_per_species_is_bce(logits, target):
    logits = torch.tensor([logits])
    targets = torch.full_like(logits, target)
    found = value_of(Presence(), AS_THEY_ARE, batch_of(logits, targets), loss_of("ce"))
    torch.testing.assert_close(found, binary_cross_entropy_with_logits(logits, targets))


def test_lq_is_linear_in_a_mixed_target_and_zero_when_right():
    absent, mixed, present, unknown = (
        value_of(
            Presence(),
            AS_THEY_ARE,
            batch_of(torch.tensor([[30.0]]), torch.tensor([[t]])),
            loss_of("lq loss.balance=0"),
        )
        for t in (0.0, 0.25, 1.0, torch.nan)
    )
    assert present == pytest.approx(0, abs=1e-6) and unknown == 0
    assert mixed == pytest.approx(0.75 * absent)


def test_full_balance_weighs_positives_and_negatives_alike():
    logits = torch.zeros(4, 10, requires_grad=True)
    value_of(
        Presence(), AS_THEY_ARE, batch_of(logits, torch.eye(4, 10)), loss_of("ce loss.balance=1")
    ).backward()
    assert logits.grad.sum() == pytest.approx(0, abs=1e-6) and logits.grad[0, 0] < 0


def test_a_detector_is_trained_as_a_two_class_softmax():
    head, features, outlier = OutlierHead(8, 1).eval(), torch.randn(6, 8), torch.tensor([0, 1] * 3)
    expected = cross_entropy(torch.nn.Sequential(*head)(features), outlier)
    batch = batch_of(features, 1.0 - outlier[:, None])
    found = value_of(Presence(is_detector=True), Detector(None, head), batch, loss_of("ce"))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("loss", [*LOSSES, "anl loss.active=nfl loss.passive=nnfl"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_finite_at_extreme_logits(loss, dtype):
    logits = torch.tensor([[-100, -100, 100, 100, 0]], dtype=dtype, requires_grad=True)
    values = torch.stack(loss_of(loss).binary(logits))
    values.sum().backward()
    assert values.isfinite().all() and logits.grad.isfinite().all()


@pytest.mark.parametrize(("unlabelled", "value", "slope"), [(0.9, 0.7, 1), (0.1, 0.1, -1)])
def test_nnpu_never_counts_a_negative_risk_and_steps_against_it(unlabelled, value, slope):
    unlabelled = torch.tensor(unlabelled, requires_grad=True)
    risk = nnpu_risk(torch.tensor(0.2), torch.tensor(0.6), unlabelled, torch.tensor(0.5))
    risk.backward()
    assert risk.item() == pytest.approx(value) and unlabelled.grad == slope


def test_nnpu_is_its_base_loss_where_every_absence_is_known():
    batch = batch_of(torch.randn(6, 4), torch.eye(6, 4), unlisted=False)
    losses = (loss_of("nnpu loss.base=ce loss.balance=0"), loss_of("ce"))
    torch.testing.assert_close(*(value_of(Presence(), AS_THEY_ARE, batch, loss) for loss in losses))


def test_the_estimated_prior_follows_the_share_of_unlabelled_that_is_called():
    criterion, loss = Presence(), loss_of("nnpu")
    logits, targets = torch.tensor([[5.0, 5, -5, -5, -5]]), torch.tensor([[1.0, 0, 0, 0, 0]])
    for _ in range(300):
        value_of(criterion, AS_THEY_ARE, batch_of(logits, targets), loss)
    assert criterion.prior == pytest.approx(0.25, abs=0.01)


def taught(keys, species, steps, folder, listed=1.0):
    """Logits for fresh examples of each species, after training on clusters of points."""
    torch.manual_seed(0)
    centres = torch.randn(species, 32)
    output = torch.nn.Linear(128, species)
    torch.nn.init.constant_(output.bias, -torch.tensor(float(species)).log())
    network = Network(None, torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.ReLU(), output))

    def examples(labels):
        return centres[labels] + 0.3 * torch.randn(len(labels), 32)

    def batches(rng):
        labels = torch.randint(species, (64,))
        return batch_of(examples(labels), torch.eye(species)[labels] * (torch.rand(64, 1) < listed))

    recipe = recipe_of(*f"loss={keys}".split(), "train.lr=0.01")
    ce_steps = round(recipe.train.ce_share * steps)
    plan = loop.Plan(
        "",
        recipe.train,
        loss_of(keys),
        steps,
        ce_steps,
        0,
        folder / keys,
        folder / "metrics",
        folder / "events",
    )
    loop.fit(network, batches, Presence(), plan)
    return network(examples(torch.arange(species))[:, None]).detach()


@pytest.mark.parametrize("loss", [*LOSSES, "lq loss.q=0.7"])
def test_each_loss_learns_among_264_species(loss, tmp_path):
    logits = taught(loss, 264, 300, tmp_path)
    assert species_rankings(torch.eye(264).bool().numpy(), logits.numpy())[1].mean() > 0.95


def test_nnpu_calls_the_birds_that_mostly_go_unlisted(tmp_path):
    # 70% of each species' windows lack its label, which is 0.7 of every 9.7 unlabelled pairs.
    keys = ("ce", "nnpu loss.base=ce loss.balance=0 loss.prior=0.072")
    ce, nnpu = (taught(each, 10, 300, tmp_path, listed=0.3) > 0 for each in keys)
    assert ce.diagonal().sum() <= 1 and nnpu.diagonal().sum() >= 9 and nnpu.sum() <= 11
