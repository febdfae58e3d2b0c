"""The rewrites of TensorFlow Lite's target. Gelu and HardSwish stay whole, since Lite has them."""

from conversion.graph.passes import activations, arithmetic, convolution, normalisation, simplification, suppression
from conversion.graph.passes import transposed_convolution as transposed
from conversion.graph.passes.lite import delegation, functions, groups, integers, layers, padding, recurrent, shapes
from conversion.graph.passes.lite.narrowing import narrow_types
from conversion.graph.passes.widening import widen_types

# These look for what the rules build, so they come first.
REARRANGE = (
    padding.pool_one_step_further,
    groups.normalise_groups_channels_last,
    groups.transpose_after_elementwise,
    groups.scale_the_factor,
    simplification.merge_transposes,
)
SPELL_OUT = (
    simplification.fold_constants,
    convolution.convolve_rows_as_images,
    convolution.split_3d_groups,
    layers.split_large_depthwise,
    layers.convolve_as_is,
    padding.pad_after_transposing,
    transposed.dilate_transposed_kernel,
    transposed.split_transposed_groups,
    transposed.transpose_rows_as_images,
    delegation.convolve_each_phase,
    transposed.choose_transposed_kernel,
    activations.spell_out_hard_sigmoid,
    activations.select_steep_leaky_relu,
    delegation.move_step_before_interleaving,
    delegation.add_the_two_sides_of_prelu,
    delegation.mirror_by_joining,
    normalisation.spell_out_layer_norm,
    recurrent.unroll_or_loop,
    suppression.suppress_without_ties,
    shapes.gather_run_as_slice,
    arithmetic.half_powers_as_roots,
    arithmetic.sum_large_maps_axis_by_axis,
)
# These come last, so that they also see what the other passes build.
FIT_KERNELS = (
    arithmetic.negate_by_multiplying,
    functions.spell_out_functions,
    functions.transform_by_products,
    functions.accumulate_by_doubling,
    functions.scatter_by_segments,
    integers.spell_out_on_integers,
    integers.divide_int64_by_steps,
    layers.pool_volumes_in_two_steps,
    padding.pad_rectified_with_zeros,
    groups.broadcast_whole_rows,
    delegation.join_few_at_a_time,
    shapes.broadcast_fewer_axes,
    shapes.transpose_fewer_axes,
    shapes.slice_many_axes_by_gathering,
    shapes.multiply_fewer_axes,
    shapes.reduce_fewer_axes,
    shapes.map_fewer_axes,
    shapes.count_collected,
    widen_types,
    narrow_types,
)
