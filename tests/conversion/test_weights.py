"""Files of weights, with their keys as people save them."""

import argparse
import collections
import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import tf_runtime
from conversion.sources.pytorch.weights import with_weights
from tests.conversion.parity import assert_close, bundle
from tests.support import ok, refused
from tf_runtime import InputError


class AttributeDict(dict):
    pass


def network():
    return nn.Sequential(collections.OrderedDict(body=nn.Linear(4, 5), norm=nn.BatchNorm1d(5), head=nn.Linear(5, 3)))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def lightning(state):
    return {
        "epoch": 3,
        "state_dict": prefixed("model.", state),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
        "callbacks": {"ModelCheckpoint{'monitor': 'val.loss'}": {"best_model_score": torch.tensor(0.1)}},
        "hyper_parameters": AttributeDict(options=argparse.Namespace(rate=0.1), best=np.float64(0.9)),
    }


SAVED = {
    "plain": lambda state: state,
    "DataParallel": lambda state: prefixed("module.", state),
    "compiled, in parallel": lambda state: prefixed("_orig_mod.module.", state),
    "one part compiled": lambda state: {key.replace("body.", "body._orig_mod."): x for key, x in state.items()},
    "nested": lambda state: {"model": {"net": state}, "optimizer": {"state": {0: {"step": torch.ones([])}}}},
    "twice the same": lambda state: {"model": state, "best": copy.deepcopy(state)},
    "without counters": lambda state: {key: x for key, x in state.items() if "num_batches" not in key},
    "Lightning": lightning,
}


def assert_loads(path, trained, module=None, part=lambda module: module):
    module = module or network()
    before = copy.deepcopy(module.state_dict())
    with with_weights(module, str(path)):
        torch.testing.assert_close(part(module).state_dict(), trained.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", SAVED)
def test_keys_are_derived(name, tmp_path):
    trained = network()
    torch.save(SAVED[name](trained.state_dict()), tmp_path / "last.ckpt")
    assert_loads(tmp_path / "last.ckpt", trained)


def test_the_older_format_is_read_if_pytorch_can_do_so_safely(tmp_path):
    trained = network()
    torch.save(trained.state_dict(), tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    try:
        torch.load(tmp_path / "w.pth", weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(InputError, match="format from before 1.6.* save it anew"):
            assert_loads(tmp_path / "w.pth", trained)
    else:
        assert_loads(tmp_path / "w.pth", trained)


def test_a_wrapped_model_takes_bare_keys(tmp_path):
    trained = network()
    torch.save(trained.state_dict(), tmp_path / "w.pth")
    assert_loads(tmp_path / "w.pth", trained, nn.ModuleDict({"net": network()}), lambda module: module.net)


def test_safetensors_holds_tied_weights_once(tmp_path):
    def tied():
        module = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
        module[1].weight = module[0].weight
        return module

    trained = tied()
    safetensors.torch.save_model(trained, str(tmp_path / "model.safetensors"))
    assert_loads(tmp_path / "model.safetensors", trained, tied())


def test_the_user_chooses_between_two_sets_of_weights(tmp_path):
    averaged = network()
    torch.save({"model": network().state_dict(), "ema": averaged.state_dict()}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"under model, ema. Choose one, as in .*w.pt:ema"):
        assert_loads(tmp_path / "w.pt", averaged)
    assert_loads(f"{tmp_path}/w.pt:ema", averaged)
    with pytest.raises(InputError, match="no state dict under best, only under model, ema"):
        assert_loads(f"{tmp_path}/w.pt:best", averaged)


UNFIT = {
    r"it lacks head.bias$": lambda state: {f"module.{key}": x for key, x in state.items() if key != "head.bias"},
    r"the model has no loss.weight$": lambda state: {**prefixed("model.", state), "loss.weight": torch.ones(3)},
    r"size mismatch for head.bias": lambda state: {**state, "head.bias": torch.ones(7)},
    r"holds no state dict": lambda state: network(),
}


@pytest.mark.parametrize("message", UNFIT)
def test_weights_that_do_not_fit_are_refused(message, tmp_path):
    torch.save(UNFIT[message](network().state_dict()), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        assert_loads(tmp_path / "w.pt", network())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_runs_no_code(zipped, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    trained = network()
    contents = {"state_dict": trained.state_dict(), "extra": Toucher()}
    torch.save(contents, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    if zipped:
        assert_loads(tmp_path / "w.pt", trained)
    else:
        with pytest.raises(InputError, match="could run code"):
            assert_loads(tmp_path / "w.pt", trained)
    assert not (tmp_path / "touched").exists()


def test_the_bundle_has_the_files_weights(warm, current, tmp_path):
    trained, x = network().eval(), torch.randn(3, 4)
    torch.save(lightning(trained.state_dict()), tmp_path / "last.ckpt")
    (tmp_path / "m.py").write_text("from tests.conversion.test_weights import network")
    words = ["convert", f"{tmp_path}/m.py:network", "--input-shape", "2,4", "--out", tmp_path / "b", "--weights"]
    ok(*words, tmp_path / "last.ckpt")
    bundle(network(), x, tmp_path / "c", [current], weights=str(tmp_path / "last.ckpt"))
    for name in "bc":
        [actual] = tf_runtime.load(tmp_path / name, None, current).run({"input": x.numpy()}).values()
        assert_close(actual, trained(x).detach().numpy())
    assert "there is no file of weights" in refused(*words, tmp_path / "other.ckpt")
    assert "is not loaded" in refused(*words, tmp_path / "m.py")
