"""The rewrites of TensorFlow.js's target.

Its graph keeps the types of the model. TensorFlow.js runs every integer as int32, and every float as float32.
"""

from dataclasses import replace

from conversion.graph.passes.lite import functions, integers
from conversion.graph.passes.tensorflow_1_13 import multiply_equal_batches
from conversion.graph.passes.tfjs import arithmetic, kernels

# These come last, so that they also see what the other passes build.
FIT_KERNELS = (
    arithmetic.stop_by_reshaping,
    arithmetic.spell_out_division,
    arithmetic.round_to_even,
    arithmetic.next_float_by_adding,
    arithmetic.wrap_short_integers,
    kernels.deny_any_exception,
    kernels.scatter_into_zeros,
    kernels.find_last_by_sorting,
    kernels.sort_floats_by_value,
    multiply_equal_batches,  # its own broadcasting pairs the wrong matrices
    replace(functions.spell_out_functions, operators=("Invert", "Mod", "Softsign")),  # its Mod is FloorMod
    replace(functions.accumulate_by_doubling, operators=("CumulativeLogsumexp",)),
    functions.transform_by_products,
    integers.spell_out_on_integers,
)
