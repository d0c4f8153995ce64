import json
import re
from pathlib import Path

import pytest
from support import cli, shared

from gridbench.ingest.files.cells import read_bytes


def study(name, *arguments):
    cli("study", name, "--quick", "--out", "out", *arguments)
    result = json.loads(Path("out/result.json").read_text())
    assert list(Path("out").glob("*.png"))
    assert all(claim["ours"] and claim["paper"] for claim in result["claims"])
    assert "mathdefault" not in Path("out/report.html").read_text()
    return result


def holds(result, *claims):
    """Only claims that the quick study decides by a wide margin are held to their outcome."""
    found = {claim["claim"]: claim["holds"] for claim in result["claims"]}
    return [found[claim] for claim in claims]


def test_noise():
    result = study("noise")
    assert all(
        holds(result, "Uniform and normal noise do the same harm", "Several nets together can tell the kind of noise")
    )
    assert not any(holds(result, "The pattern net misclassifies least", "The CFN misclassifies most"))
    within = result["table_3_1"]
    assert within["uniform"][0] == pytest.approx(within["normal"][0], abs=0.05)
    assert len(result["claims"]) >= 15
    said = result["monitor"]
    assert all(max(said[truth], key=said[truth].get) == truth for truth in ("normal", "noise", "gradient", "lost"))
    # `other` includes a replay of all channels, which is true data, so there the rival is only a wrong name.
    assert said["other"]["other"] > 5 * (said["other"]["noise"] + said["other"]["gradient"])


def test_shift():
    result = study("shift")
    assert all(holds(result, "The dynamics make the starts look alike"))
    assert not any(holds(result, "The RMSE grows under the other starts"))
    assert max(start["misclassification"] for start in result["starts"].values()) < 0.02
    assert all(curve["0.25"] > 0.2 > curve["1"] for curve in result["shifts"]["severity"].values())


def test_tuning():
    lines = read_bytes(shared("ton_iot/train_test_network.csv.gz")).splitlines()
    Path("flows.csv").write_bytes(b"\n".join(lines[::30]))
    result = study("tuning", "--data", "flows.csv")
    searches = result["searches"]
    for claim in result["claims"]:
        ours, rival = map(float, re.findall(r"([\d.]+)%", claim["ours"]))
        assert claim["holds"] == (ours > rival)
    assert searches["Bayesian, wider space"]["test_accuracy"] > 0.9 > searches["manual"]["majority_accuracy"]


def test_deletion():
    result = study("deletion")
    assert not any(holds(result, "One deleted feature more than halves the accuracy"))
    nets, live = result["splits"]["split by trajectory"], result["live"]["ninebus-hardened"]
    # The quick data has 50 rows to test on, and a net may keep them all. test_deletion.py breaks one on real rows.
    assert any(s["attacked"] < s["clean"] for net in nets.values() for s in net.values())
    assert all(s["attacked"] <= s["attacked_at_most"] <= s["clean"] for net in nets.values() for s in net.values())
    assert live["worst"]["1"] <= 0.02
    assert live["certified"]["2"] >= 0.8
    # The full study gives 10.1%. On these 200 windows, three standard errors above that is 17%.
    assert live["worst"]["2"] <= 0.17
    assert result["live"]["ninebus-plain"]["worst"]["2"] > 0.9
    assert len(live["lost"]) == 11 + 55


def test_fdi():
    result = study("fdi")
    assert all(holds(result, "It beats the PSD-trained net"))
    assert not any(holds(result, "It beats the plain MLP", "The delay loop is what helps"))
    ten = result["attacks"]["hidden, 10 sigma"]
    assert ten["residual"]["f1"] < 0.1
    assert ten["innovation"]["f1"] > 0.85
    assert len(ten) == 6


def test_radio():
    result = study("radio")
    assert all(holds(result, "The window helps the ESN", "Under distortion it beats the sphere decoder"))
    assert not any(holds(result, "Under distortion it beats LMMSE"))
    assert all(curve["25"] < curve["5"] < 0.5 for curve in result["ber"]["nearly linear"].values())


def test_pressurizer():
    result = study("pressurizer")
    assert all(holds(result, "The heater alone never crosses (untuned)"))
    assert not any(holds(result, "Spray crosses from about 40 (untuned)"))
    untuned, calibrated = result["plants"].values()
    assert untuned["branches"][0]["surrogate"] == "Beta(1, 13)"
    assert untuned["crashed"] == 0
    assert calibrated["lowest_crossing_spray"] < 60 < untuned["lowest_crossing_spray"] < 85
