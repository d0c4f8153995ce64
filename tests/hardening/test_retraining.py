"""What gridbench offers to those who would rather train their model again."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import GRID

import gridbench

CHANNELS = [f"bus{bus}_{name}" for bus in range(1, 7) for name in ("voltage", "frequency")]
CLASSES = ["normal", "fault"]
WINDOWS, LABELS = np.ones((400, 1, 12)), np.arange(400) // 2 % 2


def test_the_attacked_twin_is_cut_in_pairs_with_the_clean_one(play):
    lie = {"at": 2, "for": 1, "attack": "bias", "target": "grid.q2", "offset": 0.5}
    silence = {"at": 4, "for": 1, "attack": "drop", "target": "grid"}
    fault = {"at": 3, "for": 2, "event": "corridor_fault", "corridor": "3-1"}
    run = play(lie, fault, silence, bench={"sources": {"grid": GRID}}, duration=6)["run"]
    clean, attacked = (gridbench.read_windows(run, twin=twin) for twin in ("clean", "attacked"))
    change = (attacked.windows - clean.windows)[:, -1]
    assert np.array_equal(attacked.labels, clean.labels)
    assert np.isnan(change).all(axis=1).sum() == 10
    assert np.isclose(change, 0.5, atol=1e-3).sum(axis=0).tolist() == [0] * 9 + [10, 0]


def test_a_file_has_no_attacked_twin_and_angles_come_only_when_asked_for():
    rows = [f"{row / 10},60,{row / 100},{('normal', 'dip')[row // 30]}" for row in range(60)]
    Path("trace.csv").write_text("\n".join(["time,frequency,angle (rad),label", *rows]))
    assert list(gridbench.read_windows("trace.csv").channels) == ["frequency"]
    assert list(gridbench.read_windows("trace.csv", channels=["angle"]).channels) == ["angle"]
    with pytest.raises(gridbench.BadInput, match=r"trace\.csv: a file has no attacked twin"):
        gridbench.read_windows("trace.csv", twin="attacked")


def test_the_hider_learns_which_pair_a_model_cannot_spare():
    def scores(windows):
        is_blind = np.isnan(windows[:, 0, [0, 2]]).all(axis=1)
        return np.where(is_blind[:, None], [0.0, 0.0], [9.0, 0.0])

    hide, normal = gridbench.SensorHider(CHANNELS, CLASSES, seed=1), np.zeros(400, int)
    hidden = [np.isnan(hide(WINDOWS, normal, scores))[1::2, 0] for _ in range(20)][-1]
    assert (hidden.sum(axis=1) == 4).all()
    assert hidden[:, :4].all(axis=1).mean() > 0.5  # by chance it would be one in fifteen


def test_the_hider_takes_a_zone_whole_and_leaves_the_callers_batch_and_random_stream():
    batch, state = torch.from_numpy(WINDOWS), torch.get_rng_state()
    hiders = (gridbench.SensorHider(CHANNELS, CLASSES, [["bus1", "bus4"]], seed=1) for _ in range(2))
    first, second = (hide(batch, torch.from_numpy(LABELS)).isnan() for hide in hiders)
    assert torch.equal(first, second)
    assert first[1::2, 0, 0].any()
    assert torch.equal(first[1::2, 0, 0], first[1::2, 0, 7])
    assert not batch.isnan().any()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("zones", "windows", "labels", "cause"),
    [
        ([["bus9"]], WINDOWS, LABELS, "unknown sensor"),
        (["bus1"], WINDOWS, LABELS, "is no list"),
        ([], WINDOWS[:, 0], LABELS, "windows by samples by 12 channels"),
        ([], WINDOWS, LABELS + 1, "from 0 to 1"),
        ([], WINDOWS, ["normal"] * 400, "whole numbers"),
    ],
)
def test_the_hider_refuses_what_does_not_fit(zones, windows, labels, cause):
    with pytest.raises(gridbench.BadInput, match=cause):
        gridbench.SensorHider(CHANNELS, CLASSES, zones)(windows, labels)
