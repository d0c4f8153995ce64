"""Models as other tools export them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper
from support import shared, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.models import files

CARD = {"channels": {"a.x": "", "b": ""}, "output": "score", "threshold": 0}


@pytest.mark.parametrize("model", ["batch32.yaml", "per_column.yaml"])
def test_an_onnx_model_with_a_fixed_batch_or_an_input_for_each_column_runs(model):
    field = shared("../cases/field")
    summary = gridbench.replay(field / "tank.csv", detectors=[str(field / model)], report=False)
    (scores,) = summary["detectors"].values()
    assert (scores["windows"], scores["failures"], scores["misclassification"]) == (120, 0, 0)


def difference(shape, names=("B", "a_x"), **card):
    """The first input's samples less the second's, of which the bench takes the newest."""
    ports = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape) for name in (*names, "y")]
    graph = helper.make_graph([helper.make_node("Sub", names, ["y"])], "difference", ports[:2], ports[2:])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), "m.onnx")
    return files.load(str(write_yaml(Path("m.yaml"), CARD | {"onnx": "m.onnx"} | card)))


@pytest.mark.parametrize(
    ("shape", "card"),
    [
        (["n"], {}),
        ([4, 1], {"flatten": True}),
        (["n", 3, 1], {"window": 3, "rate_hz": 1}),
        ([5, "t", 1], {"window": 3, "rate_hz": 1, "channels_first": True}),
    ],
)
def test_inputs_are_matched_to_channels_by_name_in_any_layout(shape, card):
    windows = np.random.default_rng(0).normal(size=(7, card.get("window", 1), 2))
    assert difference(shape, **card).assess(windows).score.tolist() == (windows[:, -1, 1] - windows[:, -1, 0]).tolist()


def test_an_onnx_model_that_cannot_fit_is_refused_before_the_run():
    with pytest.raises(BadInput, match="has the inputs b, c, and each must be named"):
        difference(["n"], names=("b", "c"))
    with pytest.raises(BadInput, match="cannot take windows of this `window`"):
        difference(["n", 5])


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_weights_that_were_saved_from_data_parallel_fit_the_bare_module(name):
    net = torch.nn.Linear(2, 1)
    save = torch.save if name == "w.pt" else safetensors.torch.save_file
    save(torch.nn.DataParallel(net).state_dict(), name)
    Path("net.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(2, 1)\n")
    detector = files.load(str(write_yaml(Path("m.yaml"), CARD | {"torch": "net:make", "weights": name})))
    assert detector.assess(np.ones((1, 1, 2))).score == pytest.approx(net(torch.ones(2)).item())


def test_a_pipeline_finds_its_own_module_beside_its_file():
    Path("saved").mkdir()
    Path("saved/differences.py").write_text("def apart(rows):\n    return rows[:, :1] - rows[:, 1:]\n")
    training = """
import joblib, numpy, differences
from sklearn import pipeline, preprocessing, tree
steps = preprocessing.FunctionTransformer(differences.apart), tree.DecisionTreeClassifier()
joblib.dump(pipeline.make_pipeline(*steps).fit(numpy.array([[0, 1], [1, 0]]), [0, 1]), "m.joblib")
"""
    subprocess.run([sys.executable, "-c", training], cwd="saved", check=True)
    model = write_yaml(Path("m.yaml"), {"channels": CARD["channels"], "sklearn": "saved/m.joblib"})
    assert files.load(str(model)).predictions(np.array([[[5.0, 7]], [[7, 5]]])).tolist() == [0, 1]
