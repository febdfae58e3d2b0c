"""Hugging Face's transformers: free lengths, and the key-value cache as inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from conversion.errors import Unsupported
from conversion.sources.pytorch.calling import Arguments, plain_attention
from conversion.sources.pytorch.replacing import is_a, loaded, replaces
from tf_runtime.errors import as_input_error

if TYPE_CHECKING:
    from transformers.cache_utils import Cache, DynamicLayer

_CACHES = "transformers.cache_utils"
# An input's name and rank, and the axes besides the batch that differ from call to call.
_LENGTHS: Mapping[tuple[str, int], list[int]] = {
    ("(decoder_|encoder_)?(input_ids|attention_mask|token_type_ids|position_ids)", 2): [1],
    ("(decoder_)?inputs_embeds|encoder_hidden_states|encoder_outputs_(0|last_hidden_state)", 3): [1],
    (r".*layers_\d+_(keys|values)", 4): [2],
}
_IMAGE_SIZES: Mapping[tuple[str, int], list[int]] = {("pixel_values", 4): [2, 3], ("pixel_mask", 3): [1, 2]}


def varying_axes(module: nn.Module, name: str, rank: int) -> list[int]:
    configs = [each.config for each in module.modules() if is_a(each, "transformers.modeling_utils:PreTrainedModel")]
    if not configs:
        return []
    takes_one_size = any(hasattr(config, "image_size") for config in configs)
    table = _LENGTHS if takes_one_size else {**_LENGTHS, **_IMAGE_SIZES}
    known = next((axes for (names, own), axes in table.items() if own == rank and re.fullmatch(names, name)), [])
    return [0, *known] if rank > 1 else []


def with_cache_as_tensors(module: nn.Module, arguments: Arguments) -> Arguments:
    """A new cache holds no tensors, and so would give the graph no inputs. It gets tensors of length 0."""
    if not any(_is_new(cache) for cache in _caches(arguments)):
        _require_no_hidden_position(arguments)
        return arguments
    filled, empty = (Arguments(*arguments.holding(arguments.tensors)) for _ in range(2))
    with as_input_error("PyTorch cannot run the model"), torch.no_grad(), plain_attention():
        module(*filled.args, **filled.kwargs)
    _require_no_hidden_position(filled)
    for cache, used in zip(_caches(empty), _caches(filled), strict=True):
        for index, layer in enumerate(used.layers if _is_new(cache) else []):
            cache.update(layer.keys[:, :, :0], layer.values[:, :, :0], index)
    return Arguments(empty.args, empty.kwargs)


def _caches(arguments: Arguments) -> list[Cache]:
    """Of an encoder-decoder's two, the one that grows."""
    caches = [each for each in (*arguments.args, *arguments.kwargs.values()) if is_a(each, f"{_CACHES}:Cache")]
    return [getattr(cache, "self_attention_cache", cache) for cache in caches]


def _is_new(cache: Cache) -> bool:
    holds_keys = all(is_a(layer, f"{_CACHES}:DynamicLayer") for layer in cache.layers)
    return holds_keys and not any(layer.is_initialized for layer in cache.layers)


def _require_no_hidden_position(arguments: Arguments) -> None:
    """A graph would keep the example's position for ever."""
    for cache in _caches(arguments):
        for layer in cache.layers:
            if isinstance(getattr(layer, "cumulative_length", None), int):
                raise Unsupported(
                    f"the example's cache has a {type(layer).__name__}, which keeps its position in a Python number "
                    "that a client cannot feed. Pass transformers.DynamicCache(), made without a config, instead."
                )


@replaces(f"{_CACHES}:DynamicLayer.get_seq_length")
def cached_length(self: DynamicLayer) -> int:
    """The original branches on whether there are any keys."""
    return self.keys.shape[-2] if self.is_initialized and self.keys.dim() > 1 else NotImplemented


@replaces(f"{_CACHES}:Cache.update")
def with_one_length(
    self: Cache, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: object, **__: object
) -> object:
    """Tells the tracer that the layers that are yet to grow have one length, and goes on to the original."""
    layers = [
        each for each in self.layers[layer_idx : layer_idx + 2] if type(each) is loaded(f"{_CACHES}:DynamicLayer")
    ]
    tensors = [x for each in layers if each.is_initialized for x in (each.keys, each.values) if x.dim() == 4]
    lengths = [x.shape[2] for x in tensors if isinstance(x.shape[2], torch.SymInt)]
    for length in lengths[1:]:
        torch._check(length == lengths[0])
    return NotImplemented


@replaces("transformers.masking_utils:prepare_padding_mask")
def mask_to_length(attention_mask: Tensor | None, kv_length: int, kv_offset: int) -> Tensor | None:
    """The original branches on whether the mask is too short, and its callers on whether it is too long."""
    if attention_mask is None:
        return None
    length = kv_length + kv_offset
    return functional.pad(attention_mask, (0, length)).index_select(-1, torch.arange(length))


@replaces("transformers.integrations.sdpa_attention:sdpa_attention_forward")
def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """The original has short cuts for a single query."""
    from transformers.integrations import sdpa_attention

    if attention_mask is None and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        return NotImplemented  # there a single query sees all keys, and that is no short cut
    torch._check(key.shape[2] == value.shape[2])  # which PyTorch's kernel takes on trust
    key, value = (sdpa_attention.repeat_kv(x, getattr(module, "num_key_value_groups", 1)) for x in (key, value))
    if position_bias is not None:
        attention_mask = sdpa_attention.create_position_bias_mask(position_bias, attention_mask, False, query, key)
    result = functional.scaled_dot_product_attention(query, key, value, attention_mask, dropout, scale=scaling)
    return result.transpose(1, 2).contiguous(), None
