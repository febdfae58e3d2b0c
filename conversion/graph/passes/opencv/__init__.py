"""What OpenCV's dnn module needs of a frozen graph. Its importer is modules/dnn/src/tensorflow/tf_importer.cpp."""

from conversion.graph.passes import convolution, layer_folding, simplification, transposed_convolution
from conversion.graph.passes.lite.padding import pad_rectified_with_zeros
from conversion.graph.passes.opencv import arithmetic, images, importer, layers

AS_IMAGES = (
    simplification.merge_transposes,
    arithmetic.assume_finite,
    images.stay_channels_last,
    images.reshape_in_one_step,
    images.multiply_pixels_by_convolving,
    images.shuffle_by_convolving,
    images.normalise_groups_in_place,
    layers.pool_unevenly_by_slices,
)
# These come before the usual spellings.
SPELL_OUT = (
    convolution.split_groups,
    layers.dilate_between_batch_operators,
    transposed_convolution.dilate_transposed_kernel,
    layers.transpose_by_phases,
    arithmetic.invert_square_root,
    arithmetic.put_constant_second,
    arithmetic.bound_by_clipping,
    arithmetic.slope_by_rectifying,
    arithmetic.spell_out_softmax,
    arithmetic.total_channels_by_convolving,
    arithmetic.repeat_single_channel,
)
# Of the usual simplifications, these would leave images in a layout that the importer does not follow.
LOSE_TRACK = (simplification.transpose_as_reshape, layer_folding.transpose_before_scaling)
FIT_IMPORTER = (
    pad_rectified_with_zeros,
    layers.pad_within_max_pool,
    importer.shift_by_batch_norm,
    importer.keep_padding_apart,
    importer.keep_sum_apart,
    importer.slice_by_sizes,
    importer.state_data_format,
)
