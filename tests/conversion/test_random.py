"""Models that draw random numbers."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional as F

import tf_runtime
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle
from tests.conversion.test_lowering import model
from tests.support import ok, refused
from tf_runtime import InputError

ROWS = 20_000


def drawn(x):
    """Each result is compared with PyTorch's own, by its mean and its spread."""
    return (
        x + torch.randn_like(x) - 2 * torch.randn(x.shape),
        x * torch.rand(x.shape[0], 1),
        torch.distributions.Normal(x, 3.0, validate_args=False).rsample(),
        torch.normal(x, 0.5) + torch.empty_like(x).uniform_(-1, 5),
        F.dropout(x, 0.3) + torch.bernoulli(x.sigmoid()),
        torch.multinomial(x.softmax(1), 2),
        torch.randint(2, 7, (x.shape[0], 1)) + F.gumbel_softmax(x, hard=True),
    )


def assert_alike(actual, expected):
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(actual, 0), statistic(expected, 0), atol=0.06 * expected.std(0).max())


def test_a_module_draws_as_pytorch_does(both, tmp_path):
    report = bundle(Fn(drawn), torch.randn(2, 3), tmp_path / "b", both, random=True, formats=["saved-model"])
    assert "verification fed fixed ones to noise_0:0, noise_1:0" in str(report)
    x = torch.tensor([0.5, -1, 2]).repeat(ROWS, 1)
    answers = [tf_runtime.load(tmp_path / "b", None, each).run({"inputs_0": x.numpy()}).values() for each in both]
    answers.append(onnxruntime.InferenceSession(tmp_path / "b/model.onnx").run(None, {"inputs_0": x.numpy()}))
    for results in answers:
        for actual, expected in zip(results, drawn(x), strict=True):
            assert_alike(actual, expected.numpy())


def test_each_call_draws_anew_unless_the_noise_is_fed(warm, current, tmp_path):
    text = """g (float[N,3] x) => (float[N,3] y, float[N,3] z) {
        noise = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
        unused = RandomUniformLike(x)
        y = Add(x, noise)
        z = RandomUniformLike<low = -3.0, high = 5.0>(x)
    }"""
    onnx.save(model(text), tmp_path / "m.onnx")
    words = ["convert", tmp_path / "m.onnx", "--out", tmp_path / "b", *warm]
    assert "--random" in refused(*words)
    assert "noise fed" in refused(*words, "--random", "--formats", "tflite")
    ok(*words, "--random")
    ok("verify", tmp_path / "b")
    x = np.full([ROWS, 3], 4, np.float32)
    current.open(tmp_path / "b/frozen_model.pb")
    first, second = (current.run({"x": x}, ["y", "z"]) for _ in range(2))
    assert not np.array_equal(first[0], second[0])
    for pair in zip(first, onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x}), strict=True):
        assert_alike(*pair)
    noise = np.arange(6, dtype=np.float32)
    assert_close(current.run({"x": x[:2], "noise_0": noise}, ["y"])[0], 5 + 2 * noise.reshape(2, 3))


def test_an_exported_program(current, tmp_path):
    program = torch.export.export(Fn(lambda x: x * torch.rand_like(x) + torch.randn(3)), (torch.randn(2, 3),))
    with pytest.raises(InputError, match="random=True"):
        bundle(program, None, tmp_path / "b", [current])
    assert bundle(program, None, tmp_path / "b", [current], random=True).verified


def test_noise_inside_a_branch_is_refused(current, tmp_path):
    module = Fn(lambda x: x + torch.randn_like(x) if x.shape[0] > 4 else x)
    with pytest.raises(InputError, match="inside a branch or a loop"):
        bundle(module, torch.randn(2, 3), tmp_path / "b", [current], random=True)


@pytest.mark.sweep
def test_a_piper_voice(warm, both, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    voice = hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    (tmp_path / "voice.onnx").write_bytes(open(voice, "rb").read())  # noqa: SIM115
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    np.savez(tmp_path / "hello.npz", phonemes, np.array([15]), np.float32([0.667, 1, 0.8]))
    ok(
        "convert",
        tmp_path / "voice.onnx",
        "--example",
        tmp_path / "hello.npz",
        "--random",
        "--out",
        tmp_path / "b",
        *warm,
    )
    feeds = {"input": phonemes[:, :11], "input_lengths": np.array([11]), "scales": np.float32([0, 1.2, 0])}  # no noise
    [expected] = onnxruntime.InferenceSession(tmp_path / "voice.onnx").run(None, feeds)
    for runtime in both:
        [actual] = tf_runtime.load(tmp_path / "b", None, runtime).run(feeds).values()
        np.testing.assert_allclose(actual, expected, atol=1e-3)
