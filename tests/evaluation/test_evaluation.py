from pathlib import Path

import pandas as pd
from support import cli_json, wrapped_hardened

from gridbench.attack_injector.probe import Probe
from gridbench.evaluation.comparison import compare
from gridbench.evaluation.conclusions import conclusions
from gridbench.evaluation.data import datasets_for
from gridbench.evaluation.measures import Evaluation
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.detectors.network import NetworkDetector
from gridbench.reports.words import percent


def test_two_models_side_by_side(page):
    result = cli_json(
        "evaluate", "ninebus-plain", "paper-ffn", "--size", 0.05, "--size", 0.5, "--examples", 100, "--out", "r"
    )
    for scores in result["models"].values():
        attacks = scores["attacks"]
        assert attacks["normal"][0]["sop"] == 1
        assert attacks["iterated"][2]["misclassification"] > 0.5
        low, high = attacks["iterated"][1]["misclassification_95"]
        assert low <= attacks["iterated"][1]["misclassification"] <= min(high, scores["worst_misclassification"][1])
    assert all(result["models"]["ninebus-plain"]["sanity"].values())
    examples = pd.read_csv("r/examples.csv").query("model == 'paper-ffn'")
    assert len(examples) == 100
    assert examples.at_size.notna().mean() >= result["models"]["paper-ffn"]["worst_misclassification"][2]
    worst = result["models"]["paper-ffn"]["worst_misclassification"][2]
    conclusion = result["headlines"]["Conclusion"]
    assert f"{percent(worst)} at size 0.5" in conclusion[2]
    assert "lower bound" not in " ".join(conclusion)
    page.goto(Path(result["report"]).resolve().as_uri())
    assert page.locator("svg").count() == len(list(Path("r").glob("*.png"))) >= 5


def test_the_harm_to_a_model_without_gradients_is_called_a_lower_bound():
    class BlackBox(NetworkDetector):
        differentiable = False

    plain = files.load("ninebus-plain")
    boxed = BlackBox(plain.card, plain.weights())
    (dataset,) = datasets_for([boxed], [], ReadOptions(), 0)
    result = Evaluation("boxed", boxed, dataset, boxed.scale, [2.0], 20, 0, 0.5, False).result()
    harm, caveat = conclusions({"boxed": result}, result["sizes"])
    assert f"to at least {percent(result['worst_misclassification'][1])} at size 2" in harm
    assert "is a lower bound" in caveat


def test_the_conclusion_names_noise_that_does_more_harm_than_the_attack_of_its_size():
    net = files.load("ninebus-hardened")
    (dataset,) = datasets_for([net], [], ReadOptions(), 0)
    result = Evaluation("net", net, dataset, net.scale, [0.01, 0.3], 200, 0, 0.5, False).result()
    noisy = max(result["attacks"][kind][2]["misclassification"] for kind in ("uniform", "normal"))
    (text,) = conclusions({"net": result}, result["sizes"])
    assert text.endswith(
        f"Noise of 0.3 on every input, which is a larger change in all, makes it {percent(noisy)} wrong."
    )


def test_masked_gradients_are_revealed():
    class Masked(NetworkDetector):
        def gradient(self, windows, class_weights):
            return 0 * windows

    plain = files.load("ninebus-plain")
    masked = Masked(plain.card, plain.weights())
    (dataset,) = datasets_for([masked], [], ReadOptions(), 0)
    checks = Evaluation("m", masked, dataset, masked.scale, [2.0], 50, 0, 0.5, False).sanity()
    assert not any(checks[name] for name in ("The gradient is not zero", "Gradients do no less harm than queries"))


def test_queries_alone_come_close_to_the_gradients_harm():
    """They are all that a black box meets, so a weak search would pass it as robust."""
    detector = files.load("ninebus-hardened")
    probe = Probe(detector, datasets_for([detector], [], ReadOptions(), 0)[0].examples.subset(slice(None, None, 900)))
    iterated, query = (probe.under(attack, 0.75).misclassification for attack in ("iterated", "query"))
    assert query >= iterated - 0.1 > 0.5


def test_the_same_weights_score_the_same_whatever_unit_their_file_gives():
    tiny = dict.fromkeys(files.load("ninebus-hardened").card.channels, 1e-06)
    models = [wrapped_hardened("bare"), "ninebus-hardened", wrapped_hardened("tiny", scale=tiny)]
    together = cli_json("evaluate", *models, "--size", 0.5, "--examples", 40)
    alone = cli_json("evaluate", models[0], "--size", 0.5, "--examples", 40)
    results = [*together["models"].values(), *alone["models"].values()]
    noise = [result["attacks"]["normal"][1]["misclassification"] for result in results]
    queries = [result["attacks"]["query"][1]["misclassification"] for result in results]
    assert len(set(noise)) == len(set(queries)) == 1
    assert noise[0] > 0.2
    q2_pu = 0.5 * files.load("ninebus-hardened").scale[9]
    assert ["q2", "ninebus-hardened", f"{q2_pu:.3g} pu"] in together["tables"][0]["rows"]


def test_models_with_other_windows_and_classes_meet_the_same_samples(play):
    faults = [
        {"at": 3, "for": 2, "event": "corridor_fault", "corridor": "1-2"},
        {"at": 8, "event": "line_trip", "line": "5-7"},
    ]
    run = Path(play(*faults)["run"])
    detectors = {name: files.load(name) for name in (wrapped_hardened("long", window=25), "paper-ffn")}
    long, short = compare(detectors, [run], ReadOptions(), 0).datasets.values()
    assert long.samples.tolist() == short.samples.tolist() == list(range(24, 80))  # paper-ffn has no class for a trip
    assert (long.examples.windows()[:, -10:, :3] == short.examples.windows()).all()
