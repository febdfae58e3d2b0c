"""TensorFlow.js: whole models, run by a plain client in Node or by the report's page in Chromium, against PyTorch."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils import _pytree as pytree

import tf_runtime
import torch2pb
from conversion.writers.clients.tfjs import tfjs_client
from tests import browser
from tests.conversion import everyday_networks
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import another_batch, assert_close, bundle
from tests.support import CLIENTS, SHAPES, call, ok, quick_and_swept, refused
from tf_runtime import InputError, VerificationError
from tf_runtime.manifest import checksum, read_manifest
from tf_runtime.preprocessing import RESIZERS, Preprocessing
from torch2pb_host.tfjs import package

pytestmark = [pytest.mark.usefixtures("warm", "tfjs"), pytest.mark.filterwarnings("ignore")]
TYPES = {"int64": "int32", "float64": "float32"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def in_32_bits(tensor):
    array = tensor.detach().numpy()
    return array.astype(TYPES.get(array.dtype.name, array.dtype))


def predicted(folder, calls):
    arrays = [map(in_32_bits, arguments) for arguments in calls]
    given = [[{"values": x.ravel().tolist(), "shape": x.shape, "dtype": x.dtype.name} for x in xs] for xs in arrays]
    command = ["node", CLIENTS / "predict.cjs", package.library(), folder / "tfjs/model.json"]
    finished = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-600:]
    answers = json.loads(finished.stdout)
    return [[np.array(y["values"], y["dtype"]).reshape(y["shape"]) for y in answer] for answer in answers]


def check_tfjs(module, calls, folder, tensorflow, tolerance=1e-4, **options):
    """Gives the report. The first of `calls` is the example."""
    report = bundle(module.eval(), calls[0], folder / "b", [tensorflow], formats=["tfjs"], **options)
    assert report.verified and "verified tfjs/model.json in TensorFlow.js 4." in str(report)
    for arguments, results in zip(calls, predicted(report.bundle, calls), strict=True):
        for actual, wanted in zip(results, pytree.tree_leaves(module(*arguments)), strict=True):
            assert_close(actual, in_32_bits(wanted), tolerance)
    return report


def randoms(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@pytest.fixture(scope="module")
def of_run(common, trained, warm, tfjs):
    return common("tfjs-run", lambda out: ok("convert", trained, "--out", out, "--formats", "tfjs"))


def test_a_u_net_takes_any_size(current, tmp_path):
    calls = randoms((2, 3, 8, 8), (1, 3, 6, 14))
    check_tfjs(everyday_networks.UNet(), calls, tmp_path, current, dynamic_axes={"x": [0, 2, 3]})


@pytest.mark.parametrize("cell", quick_and_swept(["LSTM", "GRU"], "LSTM"))
def test_a_recurrent_layer_takes_any_length(cell, current, tmp_path):
    module = Fn(lambda layer, x: layer(x), getattr(nn, cell)(3, 4, batch_first=True, bidirectional=True))
    calls = randoms((2, 5, 3), (3, 9, 3), (1, 1, 3))
    check_tfjs(module, calls, tmp_path, current, dynamic_axes={"inputs_0": [0, 1]})


def check_encoder(encoder, words, folder, tensorflow, tolerance=1e-4):
    module = Fn(lambda model, ids, mask: model(ids, attention_mask=mask)[0], encoder)
    calls = [(torch.randint(words, shape), torch.ones(shape, dtype=int)) for shape in [(2, 7), (2, 12), (1, 1)]]
    calls[1][1][0, -4:] = 0
    axes = {"inputs_0": [0, 1], "inputs_1": [0, 1]}
    return check_tfjs(module, calls, folder, tensorflow, tolerance, dynamic_axes=axes)


def test_bert_is_fed_int32(current, tmp_path):
    from tests.conversion import tiny_transformers

    report = check_encoder(tiny_transformers.bert(), tiny_transformers.WORDS, tmp_path, current)
    inputs = json.loads((report.bundle / "tfjs/model.json").read_text())["signature"]["inputs"]
    free = {"dim": [{"size": "-1"}] * 2}
    assert inputs["inputs_0"] == {"name": "inputs_0:0", "dtype": "DT_INT32", "tensorShape": free}


@pytest.mark.sweep
def test_minilm(current, tmp_path):
    import transformers

    encoder = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    check_encoder(encoder, encoder.config.vocab_size, tmp_path, current, 1e-3)


@pytest.mark.sweep
@pytest.mark.parametrize("name", sorted(everyday_networks.NETWORKS.keys() - {"vit"}))
def test_everyday_networks(name, current, tmp_path):
    """On smaller images, which the transformer does not take. test_consumers.py has them all at full size."""
    module, (x,) = everyday_networks.make(name)
    x = x[..., :64, :64] if x.shape[1] == 3 else x
    check_tfjs(module, [(x,), (another_batch(x)[:2],)], tmp_path, current, 1e-3)


def test_weights_run_on_from_one_shard_to_the_next(current, tmp_path, monkeypatch):
    monkeypatch.setattr("conversion.writers.tfjs.weights.SHARD_BYTES", 50)
    mask = torch.rand(7) > 0.5  # its seven bytes leave the weights after it unaligned
    module = Fn(lambda layer, x, unused: (layer(x).masked_fill(mask, 2), x, torch.arange(3)), nn.Linear(3, 7))
    report = check_tfjs(module, [(torch.randn(2, 3), torch.randn(2, 1))], tmp_path, current)
    assert [path.stat().st_size for path in sorted(report.bundle.glob("tfjs/*.bin"))][:2] == [50, 50]


def test_what_it_cannot_run_is_refused_by_module(current, tmp_path):
    hashed = Fn(lambda x: (x.long() * 5_000_000_029 % 7).float())
    module = nn.Sequential(nn.ConvTranspose3d(1, 1, 2), hashed)
    with pytest.raises(InputError, match="TensorFlow.js cannot run this model") as refusal:
        bundle(module, (torch.randn(2, 1, 2, 2, 2),), tmp_path / "b", [current], formats=["tfjs"])
    assert "no operator Conv3DBackpropInputV2, in 0" in str(refusal.value)
    assert "no integers past 32 bits, in 1" in str(refusal.value)
    assert not (tmp_path / "b").exists()


def test_integers_that_overflow_there_fail_verification(current, tmp_path):
    module, example = Fn(lambda x: (x + 100_000) * 100_000), (torch.randint(9, (2, 3)),)
    with pytest.raises(VerificationError, match="FAILED tfjs/model.json(.|\n)*no type of 64 bits"):
        bundle(module, example, tmp_path / "b", [current], formats=["tfjs"])


def test_a_network_is_joined_to_an_old_front_and_back(shared, tmp_path):
    module, images = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.GELU()).eval(), torch.rand(2, 3, 5, 7)
    torch2pb.convert(module, images, tmp_path / "b", like=shared / "deployed/made-mask-argmax.pb", formats=["tfjs"])
    [[mask]] = predicted(tmp_path / "b", [[images.permute(0, 2, 3, 1)]])
    assert_close(mask, in_32_bits(module(images).argmax(1)))


def test_an_old_front_that_it_lacks_is_refused_by_node(shared, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 5, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    old = shared / "deployed/made-jpeg-contents.pb"
    with pytest.raises(InputError, match=r"there is no operator DecodeJpeg \(in Decode\)"):
        torch2pb.convert(module, torch.rand(1, 3, 32, 32), tmp_path / "b", like=old, formats=["tfjs"])


def test_verify_replays_it_and_finds_a_changed_weight(of_run, tmp_path):
    assert "verified tfjs/model.json in TensorFlow.js" in ok("verify", of_run)
    with pytest.raises(InputError, match="runs in JavaScript"):
        tf_runtime.load(of_run, "tfjs")
    copy = shutil.copytree(of_run, tmp_path / "copy")
    shard = copy / "tfjs/weights-1.bin"
    before = checksum(shard)
    shard.write_bytes(bytes(shard.stat().st_size))
    assert "weights-1.bin does not match the checksum" in refused("verify", copy)
    (copy / "manifest.json").write_text((copy / "manifest.json").read_text().replace(before, checksum(shard)))
    result = call("verify", copy)
    assert result.status == 1 and "FAILED tfjs/model.json" in result.err


def test_without_node_it_is_written_and_not_verified(current, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        report = bundle(nn.Linear(3, 2), (torch.randn(2, 3),), tmp_path / "b", [current], formats=["tfjs"])
        assert not report.verified and "not verified: tfjs/model.json" in str(report)
        page = (report.bundle / "report.html").read_text()
        assert "since node is not on PATH" in page and "Verified against" not in page
        assert not ok("verify", report.bundle, "--json")["verified"]
    assert ok("verify", report.bundle, "--json")["verified"]


def test_a_projects_library_serves_only_if_it_is_the_release(tfjs, tmp_path, monkeypatch):
    own = tmp_path / "node_modules" / package.PACKAGE / package.SCRIPT
    own.parent.mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH2PB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    shutil.copy(tfjs, own)
    assert package.library() == own
    own.write_text("console.log('something else')")
    with pytest.raises(InputError, match="npm is not on PATH"):
        package.library()


def test_the_reports_page_labels_images_in_a_browser(of_run, shapes, chromium, tfjs, tmp_path):
    images = [shutil.copy(shapes / name / "0.png", tmp_path / f"{name}.png") for name in SHAPES]
    result = browser.opened(chromium, tfjs, of_run, browser.client_in(of_run), tmp_path, images)
    assert result["shown"] == [f"{name}.png {name}" for name in SHAPES]


@pytest.mark.parametrize("resize", quick_and_swept(RESIZERS, "pil-bicubic"))
def test_the_page_prepares_images_as_training_does(resize, of_run, chromium, tfjs, tmp_path):
    manifest, random = read_manifest(of_run), np.random.default_rng(0)
    is_framed = "cubic" in resize
    preprocessing = Preprocessing(manifest.preprocessing.size, "grey", resize, [-1, 1], is_framed, 2 * is_framed)
    images = [tmp_path / f"{number}.png" for number in range(3)]
    for path, size in zip(images, [(75, 51), (13, 20), (20, 70)], strict=True):
        Image.fromarray(random.integers(256, size=(*size, 3), dtype=np.uint8)).save(path)
    page = tfjs_client(replace(manifest, preprocessing=preprocessing), [])
    result = browser.opened(chromium, tfjs, of_run, page, tmp_path, images)
    for path, actual in zip(images, result["prepared"], strict=True):
        wanted = preprocessing.tensor(preprocessing.pixels(path)[None], manifest.contract.image)
        assert np.shape(actual) == wanted.shape
        np.testing.assert_allclose(np.float32(actual), wanted, atol=1.01 * 2 / 255)  # one grey level


def test_the_page_of_another_model_feeds_samples(chromium, tfjs, current, tmp_path):
    module = Fn(lambda layer, x: layer(x)[0], nn.GRU(3, 2, batch_first=True))
    report = bundle(module.eval(), (torch.randn(2, 5, 3),), tmp_path / "b", [current], formats=["tfjs"])
    result = browser.opened(chromium, tfjs, report.bundle, browser.client_in(report.bundle), tmp_path, lines=1)
    actual = np.float32(json.loads(result["shown"][0].split()[1]))
    assert_close(actual, in_32_bits(module(torch.zeros(len(actual), 5, 3))))
