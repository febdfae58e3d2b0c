"""Networks written in Python, in the ways that people write them."""

import pytest
import torch
from safetensors.torch import load_file

import torch2pb
from tests.models.test_training import in_two_processes, interrupt_at, weights
from tests.support import call, class_folders, ok
from torch_models.run import load_classifier, read_run

NETWORKS = """
import torch
from torch import nn

class Plain(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.first, self.second = nn.Conv2d(CHANNELS, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)
        self.head = nn.Linear(128, classes)

    def features(self, x):
        return self.second(self.first(x).relu()).tanh()

    def forward(self, x):
        return self.head(self.features(x).flatten(1))

class Viewing(Plain):
    def forward(self, x):
        x = self.features(x.view(x.size(0), -1).view(x.shape))
        return self.head(x.view(x.size(0), -1))

class Zeroed(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        nn.init.zeros_(self.second.weight)

class LogSoftmax(Plain):
    def forward(self, x):
        return super().forward(x).log_softmax(1)

class Clamped(Plain):
    def forward(self, x):
        return super().forward(x).clamp_(-2, 2)

class Convolutional(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        self.head = nn.Conv2d(8, classes, 4)

    def forward(self, x):
        return self.head(self.features(x)).squeeze()

class Auxiliary(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        self.auxiliary = nn.Linear(128, classes)

    def forward(self, x):
        x = self.features(x).flatten(1)
        return (self.head(x), self.auxiliary(x)) if self.training else self.head(x)
"""


@pytest.fixture
def train(shapes, tmp_path):
    def words(name, out, colour="rgb"):
        (tmp_path / "net.py").write_text(NETWORKS.replace("CHANNELS", "3" if colour == "rgb" else "1"))
        recipe = f'preprocessing = {{ size = [16, 16], colour = "{colour}" }}\nnetworks.a.function = "net.py:{name}"'
        (tmp_path / "r.toml").write_text(recipe)
        return ["train", tmp_path / "r.toml", "--data", shapes, "--out", tmp_path / out, "--epochs", 40, "--batch", 8]

    return words


@pytest.mark.parametrize(("name", "colour"), [("Viewing", "rgb"), ("Viewing", "grey"), ("Zeroed", "rgb")])
def test_it_trains_and_evaluates(name, colour, train, tmp_path):
    ok(*train(name, "run", colour))
    evaluation = torch2pb.evaluate(tmp_path / "run", class_folders(tmp_path / "new", 20, first=50), trust_code=True)
    assert evaluation.accuracy > 0.8
    classes = load_classifier(tmp_path / "run", trust_code=True).classify(evaluation.images.pixels(slice(None)))
    assert classes.tolist() == evaluation.predicted.tolist()


def test_a_convolution_that_began_at_zero_resumes_exactly(train, tmp_path, monkeypatch):
    ok(*train("Zeroed", "whole"))
    interrupt_at(monkeypatch, 100)
    assert call(*train("Zeroed", "broken")).status == 130
    assert "Resuming" in ok(*train("Zeroed", "broken"))
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


@pytest.mark.parametrize("name", ["Plain", "LogSoftmax", "Clamped", "Convolutional", "Auxiliary"])
def test_calibration_scales_the_logits_however_the_network_ends(name, train, tmp_path):
    ok(*train(name, "run"), "--epochs", 10)
    model, images = load_classifier(tmp_path / "run", trust_code=True), torch.rand(4, 3, 16, 16)
    calibrated, last = model(images), load_file(max((tmp_path / "run/checkpoints").iterdir()))
    model.load_state_dict({key: last[f"best/{key}"] for key in model.state_dict()})
    scale = calibrated[0, 0] / model(images)[0, 0]
    torch.testing.assert_close(calibrated, scale * model(images), rtol=1e-3, atol=1e-4)
    assert scale > 0 and scale != 1


def test_auxiliary_logits_in_two_processes(train, shapes, tmp_path):
    assert in_two_processes(*train("Auxiliary", "run"))["accuracy"] > 0.8
    assert read_run(tmp_path / "run").settings.processes == 2
    new_head = ["--from", tmp_path / "run", "--data", shapes, "--classes", "box,cross", "--trust-code"]
    assert ok("train", *new_head, "--out", tmp_path / "two", "--epochs", 20, "--json")["accuracy"] > 0.7
