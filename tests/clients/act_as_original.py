"""Load every format of some bundles as the originals' clients did, and compare with expected.npz beside each."""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()


def frozen(bundle, session):
    graph_def = tf.GraphDef()
    graph_def.ParseFromString((bundle / "frozen_model.pb").read_bytes())
    tf.import_graph_def(graph_def, name="")
    session.run(tf.global_variables_initializer())


def checkpoint(bundle, session):
    path = tf.train.get_checkpoint_state(str(bundle)).model_checkpoint_path
    saver = tf.train.import_meta_graph(path + ".meta")
    session.run(tf.global_variables_initializer())
    saver.restore(session, path)
    assert tf.trainable_variables()


def saved_model(bundle, session):
    signature = tf.saved_model.loader.load(session, ["serve"], str(bundle / "saved_model")).signature_def[
        "serving_default"
    ]
    if bundle.name.startswith(("mnist28", "hnd28")):
        assert {key: value.name for key, value in signature.inputs.items()} == {"x": "x:0"}
        names = {key: value.name for key, value in signature.outputs.items()}
        assert names == {"classes": "ArgMax:0", "probabilities": "softmax_tensor:0"}


for bundle in map(Path, sys.argv[1:]):
    stored = np.load(str(bundle) + ".npz")
    feeds, keep, wanted = (
        {k[5:]: v for k, v in stored.items() if k[:5] == kind} for kind in ("feed ", "keep ", "want ")
    )
    for load in (frozen, checkpoint, saved_model):
        with tf.Graph().as_default(), tf.Session() as session:
            load(bundle, session)
            for fed in (feeds, {**feeds, **keep}):
                for (name, value), actual in zip(wanted.items(), session.run(list(wanted), fed)):
                    assert actual.dtype == value.dtype, (bundle, name)
                    np.testing.assert_allclose(actual, value, 1e-3, 1e-4, err_msg=f"{bundle} {load.__name__}")
        print(bundle.name, load.__name__)
