"""The consumers that a graph can be written for. Each is data: its operator table, its limits and its passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from conversion.graph import limits
from conversion.graph.operators import TENSORFLOW, OperatorTable
from conversion.graph.passes import (
    activations,
    arithmetic,
    convolution,
    layer_folding,
    lite,
    normalisation,
    opencv,
    recurrent,
    simplification,
    suppression,
    tensorflow_1_13,
    tfjs,
    transposed_convolution,
)
from conversion.graph.passes.driver import Pass, Sweep
from conversion.graph.passes.non_finite import keep_non_finite
from conversion.graph.passes.opencv import importer
from conversion.graph.passes.opencv.forms import unfit_form
from conversion.graph.passes.shared_weights import share_equal_weights
from conversion.graph.passes.small_sigmoids import refine_small_sigmoids, saturate_seen_sigmoids
from conversion.graph.passes.tfjs.limits import misread, past_32_bits
from conversion.graph.passes.widening import widen_types
from conversion.graph.passes.work_saving import SAVE_WORK
from conversion.graph.tensor import Tensor
from tf_runtime import InputError
from tf_runtime.needs import release


@dataclass(frozen=True)
class Target:
    name: str
    operators: OperatorTable
    limits: Sequence[limits.Limit]
    passes: Sequence[Pass]
    fails_on_empty_batch: bool = False
    title: str = ""  # the consumer, as messages call it
    oldest_tensorflow: str | None = None  # for a target that is a TensorFlow: the release from which on it serves
    format: str | None = None  # for a target that is chosen by asking for a format
    is_binding: bool = False  # what it cannot run is refused, where otherwise a note would say what the graph needs
    unfit_form: Callable[[Tensor], str | None] | None = None  # limits that show only in shapes and constants
    can_stop: bool = True  # a graph can refuse NaN and infinity with an error


# Spells each composite in TensorFlow's operators. A target that has a better spelling puts it before these.
SPELL_OUT = (
    simplification.fold_constants,
    convolution.convolve_rows_as_images,
    convolution.split_3d_groups,
    convolution.dilate_by_space_to_batch,
    convolution.stride_depthwise_by_slicing,
    convolution.grow_depthwise_kernel,
    convolution.pad_once_before_conv3d,
    convolution.choose_convolution_kernel,
    transposed_convolution.dilate_transposed_kernel,
    transposed_convolution.split_transposed_groups,
    transposed_convolution.transpose_rows_as_images,
    transposed_convolution.choose_transposed_kernel,
    activations.spell_out_hard_sigmoid,
    normalisation.spell_out_layer_norm,
    recurrent.loop_over_time,
    suppression.suppress_without_ties,
)
# These wait until the layer before them has taken in its bias, since their best spelling depends on it.
SPELL_OUT_LATE = (activations.spell_out_gelu, activations.spell_out_hard_swish)
FAST_RECURRENCE = (recurrent.lstm_as_one_kernel, recurrent.unroll_over_time, recurrent.loop_over_blocks)
# For operators that TensorFlow has, but gets wrong or refuses at the edges.
MEND_TENSORFLOW = (
    activations.select_steep_leaky_relu,
    activations.flatten_high_rank_softmax,
    arithmetic.tile_high_rank_broadcasts,
    arithmetic.flatten_high_rank_arg_extremes,
    arithmetic.negate_by_multiplying,
    arithmetic.negate_comparisons_by_equality,
    arithmetic.floor_mod_by_truncation,
    arithmetic.half_powers_as_roots,
    arithmetic.sum_large_maps_axis_by_axis,
)
SIMPLIFY = (
    simplification.merge_transposes,
    simplification.merge_transposes_around_reshape,
    simplification.transpose_as_reshape,
    simplification.merge_reshapes,
    simplification.merge_pads,
    layer_folding.transpose_before_scaling,
    layer_folding.fold_scale_after_layer,
    layer_folding.fold_scalar_into_earlier_layer,
    layer_folding.dequantise_before_layer,
    layer_folding.fold_bias_after_layer,
    layer_folding.fold_scale_before_layer,
    layer_folding.fold_shift_before_layer,
    layer_folding.move_step_through_reshape,
    layer_folding.move_step_into_parts,
)

TENSORFLOW_1_15 = Target(
    name="1.15",
    title="TensorFlow 1.15",
    oldest_tensorflow="1.15",
    fails_on_empty_batch=True,
    operators=OperatorTable("1.15"),
    limits=[limits.explicit_padding_only_in_conv2d, limits.no_dilated_depthwise, limits.no_groups],
    passes=[
        *SAVE_WORK,
        Sweep(convolution.split_groups, *FAST_RECURRENCE, *SPELL_OUT, *MEND_TENSORFLOW),
        Sweep(*SIMPLIFY, activations.fuse_hard_swish, *SPELL_OUT_LATE, recurrent.split_gates_at_once),
        keep_non_finite,
        refine_small_sigmoids,
        Sweep(
            convolution.hide_padding_of_channels,
            arithmetic.times_zero_as_difference,
            widen_types,
            importer.state_data_format,
        ),
        importer.shield_last_bias,
        share_equal_weights,
    ],
)
TENSORFLOW_1_13 = Target(
    name="1.13",
    title="TensorFlow 1.13",
    oldest_tensorflow="1.13",
    is_binding=True,
    fails_on_empty_batch=True,
    operators=OperatorTable("1.13"),
    limits=TENSORFLOW_1_15.limits,
    passes=[*TENSORFLOW_1_15.passes, Sweep(*tensorflow_1_13.OLDER_SPELLINGS, widen_types)],
)
CURRENT = Target(
    name="current",
    title="current TensorFlow",
    oldest_tensorflow="2.0",
    fails_on_empty_batch=True,
    operators=TENSORFLOW,
    limits=[limits.no_dilated_depthwise],
    passes=[
        *SAVE_WORK,
        Sweep(*FAST_RECURRENCE, *SPELL_OUT, *MEND_TENSORFLOW),
        Sweep(
            *SIMPLIFY,
            activations.fuse_tanh_gelu,
            activations.fuse_hard_swish,
            *SPELL_OUT_LATE,
            recurrent.split_gates_at_once,
        ),
        keep_non_finite,
        refine_small_sigmoids,
        Sweep(widen_types, convolution.add_grouped_bias_apart, convolution.hide_padding_of_channels),
        share_equal_weights,
    ],
)
OPENCV = Target(
    name="opencv",
    title="OpenCV",
    is_binding=True,
    can_stop=False,
    operators=OperatorTable("opencv"),
    limits=[limits.no_dilation_by_attribute],
    unfit_form=unfit_form,
    passes=[
        opencv.images.enter_channels_last,
        Sweep(*opencv.AS_IMAGES),
        Sweep(*opencv.SPELL_OUT, *SPELL_OUT, *SPELL_OUT_LATE),
        Sweep(*(rewrite for rewrite in SIMPLIFY if rewrite not in opencv.LOSE_TRACK)),
        Sweep(*opencv.FIT_IMPORTER),
        importer.state_layout_after_reshape,
        importer.keep_output_names,
        importer.shield_last_bias,
    ],
)
LITE = Target(
    name="lite",
    title="TensorFlow Lite",
    format="tflite",
    operators=OperatorTable("lite"),
    limits=[],
    passes=[
        *SAVE_WORK,
        Sweep(*lite.REARRANGE),
        Sweep(*lite.SPELL_OUT),
        Sweep(*SIMPLIFY),
        saturate_seen_sigmoids,
        Sweep(lite.layers.expect_finite_images),
        keep_non_finite,
        Sweep(*lite.FIT_KERNELS),
    ],
)
LITE_COMPACT = replace(LITE, name="lite-compact", passes=[Sweep(lite.recurrent.loop_to_save_space), *LITE.passes])
# A model that is all integers can have no loop.
LITE_INTEGER = replace(LITE, name="lite-integer", passes=[Sweep(lite.recurrent.unroll_short_layers), *LITE.passes])
TFJS = Target(
    name="tfjs",
    title="TensorFlow.js",
    format="tfjs",
    is_binding=True,
    operators=OperatorTable("tfjs"),
    limits=[limits.no_groups, misread],
    unfit_form=past_32_bits,
    passes=[
        *SAVE_WORK,
        Sweep(tfjs.kernels.stride_dilated_by_slicing, convolution.split_groups, *SPELL_OUT, *MEND_TENSORFLOW),
        Sweep(*SIMPLIFY, *SPELL_OUT_LATE),
        keep_non_finite,
        Sweep(*tfjs.FIT_KERNELS),
        share_equal_weights,
    ],
)

# Those that a user chooses from. The TensorFlows are in order of age.
TARGETS = {target.name: target for target in [TENSORFLOW_1_13, TENSORFLOW_1_15, CURRENT, OPENCV]}
FORMAT_TARGETS = {target.name: target for target in [LITE, TFJS]}  # those that a row in the table of writers names
LITE_IN_PRECISION = {"float16": LITE_COMPACT, "int8": LITE_COMPACT, "integer": LITE_INTEGER}
DEFAULT_TARGET = TENSORFLOW_1_15.name


def target_named(name: str) -> Target:
    return (FORMAT_TARGETS | {each.name: each for each in LITE_IN_PRECISION.values()}).get(name) or chosen_target(name)


def chosen_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"there is no target {name}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]


def target_for_runtimes(name: str, versions: Iterable[str]) -> str:
    """`name`, or the newest TensorFlow before it that all of `versions` serve. Failing that, the oldest."""
    wanted = chosen_target(name).oldest_tensorflow
    if wanted is None:
        return name
    limit = min(map(release, [wanted, *versions]))
    ages = {each.name: release(each.oldest_tensorflow) for each in TARGETS.values() if each.oldest_tensorflow}
    return next((each for each in reversed(ages) if ages[each] <= limit), next(iter(ages)))
