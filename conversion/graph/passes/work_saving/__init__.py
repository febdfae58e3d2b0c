"""Passes that leave a network less to compute, in any target. They run first, while its layers are still whole."""

from conversion.graph.passes.driver import Sweep
from conversion.graph.passes.work_saving.gelu import recognise_gelu
from conversion.graph.passes.work_saving.norms import fold_norms_into_layers
from conversion.graph.passes.work_saving.packed_layers import split_packed_layers
from conversion.graph.passes.work_saving.picked_rows import compute_picked_rows_only
from conversion.graph.passes.work_saving.shuffles import fold_channel_shuffles

SAVE_WORK = (
    Sweep(recognise_gelu),
    split_packed_layers,
    fold_norms_into_layers,
    compute_picked_rows_only,
    fold_channel_shuffles,
)
