from pathlib import Path

import pandas as pd
from support import cli_json

from gridbench.bench.datasets import dataset_for
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.network import NetworkDetector
from gridbench.models.robustness import Probe
from gridbench.studies.evaluation import Evaluation


def test_two_models_side_by_side(page):
    result = cli_json(
        "evaluate", "ninebus-plain", "paper-ffn", "--size", 0.05, "--size", 0.5, "--examples", 100, "--out", "r"
    )
    for scores in result["models"].values():
        attacks = scores["attacks"]
        assert attacks["normal"][0]["sop"] == 1 and attacks["iterated"][2]["misclassification"] > 0.3
        low, high = attacks["iterated"][1]["misclassification_95"]
        assert low <= attacks["iterated"][1]["misclassification"] <= min(high, scores["worst_misclassification"][1])
    assert all(result["models"]["ninebus-plain"]["sanity"].values())
    examples = pd.read_csv("r/examples.csv").query("model == 'paper-ffn'")
    assert (
        len(examples) == 100
        and examples.at_size.notna().mean() >= result["models"]["paper-ffn"]["worst_misclassification"][2]
    )
    page.goto(Path(result["report"]).resolve().as_uri())
    assert page.locator("svg").count() == len(list(Path("r").glob("*.png"))) >= 5


def test_masked_gradients_are_revealed():
    class Masked(NetworkDetector):
        def gradient(self, windows, class_weights):
            return 0 * windows

    plain = files.load("ninebus-plain")
    masked = Masked(plain.card, plain.weights())
    checks = Evaluation("m", masked, dataset_for(masked, [], ReadOptions(), 0), [2.0], 50, 0, 0.5, False).sanity()
    assert not any(checks[name] for name in ("The gradient is not zero", "Gradients do no less harm than queries"))


def test_queries_alone_come_close_to_the_gradients_harm():
    """They are all that a black box meets, so a weak search would pass it as robust."""
    detector = files.load("ninebus-hardened")
    probe = Probe(detector, dataset_for(detector, [], ReadOptions(), 0).examples.subset(slice(None, None, 900)))
    iterated, query = (probe.under(attack, 0.75).misclassification for attack in ("iterated", "query"))
    assert query >= iterated - 0.1 > 0.5
