"""Hugging Face's models, converted with default options, and fed by a plain client at other sizes."""

import inspect

import numpy as np
import onnx
import pytest
import torch
import transformers
from tensorboard.compat.proto.graph_pb2 import GraphDef
from transformers import DynamicCache, EncoderDecoderCache

from tests.conversion import tiny_transformers as tiny
from tests.conversion.parity import assert_close, bundle
from tf_runtime import InputError

sweep = pytest.mark.sweep
CACHE = "cache" if "cache" in inspect.signature(transformers.GPT2Model.forward).parameters else "past_key_values"


def words(batch, length):
    return torch.randint(1, tiny.WORDS, (batch, length))


def text(batch, length):
    """All rows but the first are padded."""
    mask = (torch.arange(length) < torch.tensor([length] + [max(length - 2, 1)] * (batch - 1))[:, None]).long()
    return {"input_ids": words(batch, length), "attention_mask": mask}


def pixels(batch, height=32, width=32):
    return {"pixel_values": torch.randn(batch, 3, height, width)}


def padded_pixels(batch, height, width):
    mask = torch.ones(batch, height, width).long()
    mask[1:, height // 2 :] = 0
    return {**pixels(batch, height, width), "pixel_mask": mask}


def arrays(tensors):
    return {name: x.numpy() for name, x in tensors.items()}


def decode(runtime, contract, feeds, prompt, name, steps=6):
    """Greedy decoding from an empty cache, by a client that knows only the graph's names and shapes."""
    caches = [spec for spec in contract.inputs if "_layers_" in spec.name]
    past = {spec.name: np.zeros([len(prompt), spec.shape[1], 0, spec.shape[3]], np.float32) for spec in caches}
    fetches = ["logits", *(spec.name.replace(":0", "_output") for spec in caches)]
    tokens, new = prompt, prompt
    for _ in range(steps):
        logits, *grown = runtime.run({**feeds(tokens), name: new, **past}, fetches)
        new, past = logits[:, -1:].argmax(-1), dict(zip(past, grown, strict=True))
        tokens = np.concatenate([tokens, new], 1)
    return tokens, logits[:, -1]


def check_decoding(model, report, runtimes, feeds, prompt, name="input_ids", tolerance=1e-4):
    """PyTorch reads the whole text again for each token, and uses no cache."""
    tokens = prompt
    with torch.no_grad():
        for _ in range(6):
            others = {key: torch.tensor(x) for key, x in feeds(tokens.numpy()).items()}
            logits = model(**others, **{name: tokens}, use_cache=False).logits[:, -1]
            tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
    for runtime in runtimes:
        runtime.open(report.bundle / "frozen_model.pb")
        actual, last = decode(runtime, report.manifest.contract, feeds, prompt.numpy(), name)
        assert_close(actual, tokens.numpy())
        assert_close(last, logits.numpy(), tolerance)


def padded_on_the_left(tokens):
    mask = np.ones_like(tokens)
    mask[1:, 0] = 0
    return {"attention_mask": mask}


def copies_of(weights, report):
    """How many arrays of that size the frozen graph holds, and how many model.onnx does."""
    graph = GraphDef.FromString((report.bundle / "frozen_model.pb").read_bytes())
    sizes = [len(node.attr["value"].tensor.tensor_content) for node in graph.node if node.op == "Const"]
    initializers = onnx.load(report.bundle / "model.onnx").graph.initializer
    return sizes.count(weights.nbytes), [len(each.raw_data) for each in initializers].count(weights.nbytes)


@pytest.mark.parametrize(
    "build", [tiny.gpt2, *(pytest.param(each, marks=sweep) for each in (tiny.llama, tiny.mistral))]
)
def test_decoding_from_an_empty_cache(build, both, tmp_path):
    model, cache = build(), DynamicCache()
    report = bundle(model, {**text(1, 5), CACHE: cache}, tmp_path / "b", both)
    assert not cache.layers
    check_decoding(model, report, both, padded_on_the_left, words(3, 4))
    check_decoding(model, report, both, padded_on_the_left, words(1, 1))
    untied = not model.config.tie_word_embeddings
    assert copies_of(model.lm_head.weight, report) == (1 + untied, 1 + untied)


@sweep
@pytest.mark.parametrize("build", [tiny.gpt2, tiny.llama])
def test_example_may_be_a_later_step(build, both, tmp_path):
    model = build()
    with torch.no_grad():
        cache = model(words(1, 4))[CACHE]
    report = bundle(model, {"input_ids": words(1, 1), CACHE: cache}, tmp_path / "b", both)
    assert cache.get_seq_length() == 4
    check_decoding(model, report, both, lambda _: {}, words(2, 3))


def test_cache_with_a_hidden_position_is_refused(current, tmp_path):
    model = tiny.mistral()
    with pytest.raises(InputError, match="made without a config"):
        bundle(model, {**text(1, 5), CACHE: DynamicCache(config=model.config)}, tmp_path / "b", [current])


ENCODED = {
    "t5": lambda batch: text(batch, 3 + 2 * batch),
    "whisper": lambda batch: {"input_features": torch.randn(batch, 8, 20)},
    "trocr": pixels,
}


@sweep
@pytest.mark.parametrize("name", ENCODED)
def test_encoder_and_decoder(name, both, tmp_path):
    model, cache = getattr(tiny, name)(), EncoderDecoderCache(DynamicCache(), DynamicCache())
    example = {**ENCODED[name](1), "decoder_input_ids": words(1, 1), CACHE: cache}
    report = bundle(model, example, tmp_path / "b", both)
    feeds = arrays(ENCODED[name](3))
    check_decoding(model, report, both, lambda _: feeds, words(3, 2), "decoder_input_ids")
    assert copies_of(model.get_output_embeddings().weight, report) == (1, 1)


@sweep
@pytest.mark.parametrize(
    ("build", "inputs", "sizes", "output"),
    [
        (tiny.bert, text, [(1, 5), (3, 11), (2, 1)], "last_hidden_state"),
        (tiny.vit, pixels, [(1,), (3,)], "logits"),
        (tiny.detr, padded_pixels, [(1, 40, 56), (3, 75, 33)], "pred_boxes"),
    ],
)
def test_encoder(build, inputs, sizes, output, both, tmp_path):
    model, (example, *others) = build(), [inputs(*each) for each in sizes]
    report = bundle(model, transformers.BatchEncoding(example), tmp_path / "b", both)
    for runtime in both:
        runtime.open(report.bundle / "frozen_model.pb")
        for feeds in others:
            assert_close(runtime.run(arrays(feeds), [output])[0], model(**feeds)[output].detach().numpy())


@sweep
def test_pretrained_distilgpt2_decodes_and_stores_its_words_once(both, tmp_path):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A frozen graph is a", return_tensors="pt")
    report = bundle(model, {**prompt, CACHE: DynamicCache()}, tmp_path / "b", both)
    check_decoding(model, report, both, padded_on_the_left, prompt.input_ids[:, :3].repeat(2, 1))
    for file in ("frozen_model.pb", "model.onnx"):
        assert (report.bundle / file).stat().st_size < 330e6
