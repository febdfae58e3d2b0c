"""The command line's options. `commands.py` acts on them."""

from __future__ import annotations

import argparse
import gc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RECIPES = "hanzi32, fnt128, fnt64, hwdb64, mnist28, hnd28, captcha28, or a .toml file"


def names(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def sizes(text: str) -> list[int]:
    values = [int(word) for word in text.split(",")]
    if min(values) < 1:
        raise ValueError
    return values


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def axes(text: str) -> tuple[str, dict[int, tuple[int | None, int | None]]]:
    """Such as x=0,1:8..2048."""
    name, listed = text.rsplit("=", 1)
    ranges = {}
    for word in listed.split(","):
        axis, _, bounds = word.partition(":")
        lowest, highest = (int(bound) if bound else None for bound in (bounds or "..").split(".."))
        ranges[int(axis)] = lowest, highest
    return name, ranges


def path(text: str) -> Path:
    """A shell leaves the ~ in --out=~/bundle alone."""
    return Path(os.path.expanduser(text))


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def _command(commands: Any, name: str, summary: str, reports: bool = True) -> Callable[..., Any]:
    parser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
    )
    if reports:
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--verbose", action="store_true", help="show library logs, and tracebacks")
    return parser.add_argument


def _data_options(add: Callable[..., Any]) -> None:
    add("--classes", type=names, metavar="A,B", help="keep only these classes, in this order")
    add("--image-key", metavar="KEY", help="the TFRecord feature or table column that holds the image")
    add("--label-key", metavar="KEY", help="the TFRecord feature or table column that holds the label")


def _old_graph_options(add: Callable[..., Any]) -> None:
    add("--old-inputs", type=names, metavar="A,B", help="what clients feed, if the old graph is ambiguous")
    add("--old-outputs", type=names, metavar="A,B", help="what clients fetch, if the old graph is ambiguous")


def _image_client_options(add: Callable[..., Any]) -> None:
    add("--labels", metavar="FILE_OR_A,B", help="the classes in output order; by default 0, 1, 2 and so on")
    add(
        "--range",
        type=numbers,
        metavar="0,255",
        help="what the client feeds for black and for white; write --range=-1,1",
    )
    add("--colour", choices=["grey", "rgb", "bgr"])
    add("--resize", help="how the client resizes, such as pil-lanczos or opencv-linear")
    add("--ink", choices=["dark", "light"], help="whether the characters were dark on light, or light on dark")
    add("--size", type=sizes, metavar="HEIGHT,WIDTH", help="if the graph does not show it")


def _serving_options(add: Callable[..., Any]) -> None:
    add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow runs the bundle")
    add("--format", help="which of the bundle's formats to run")


def _trust_option(add: Callable[..., Any]) -> None:
    add("--trust-code", action="store_true", help="run a TorchScript file, or the Python file that a run names")


def _add_train(commands: Any) -> None:
    add = _command(commands, "train", "train a recipe; repeat the command to resume it")
    add("recipe", nargs="?", metavar="RECIPE", help=RECIPES)
    add("--out", type=path, required=True, metavar="RUN")
    add("--data", type=path, metavar="PATH", help="a folder, record file, archive or table of labels")
    add("--val", type=path, metavar="PATH", help="validation data; by default a share of --data is held out")
    add("--net", help="fast (the default), original, or another of the recipe's networks")
    add("--epochs", type=int, metavar="N", help="for each stage")
    add("--from", dest="parent", type=path, metavar="RUN", help="start from this run's network and weights")
    add("--stages", type=names, metavar="head,dense,all", help="what to train in turn, with --from")
    add("--stop-at", type=float, metavar="0.9", help="stop at this validation accuracy")
    add("--seed", type=natural)
    add("--device", help="cpu or cuda; by default cuda if there is one")
    add("--batch", type=int, metavar="N", help="images in each step, over all processes")
    add("--rate", type=float, metavar="FACTOR", help="scale the learning rates")
    add("--validation", type=float, metavar="SHARE", help="the share of --data to hold out")
    add("--distortion", type=float, metavar="FACTOR", help="scale the augmentation; 0 turns it off")
    _data_options(add)
    _trust_option(add)


def _add_convert(commands: Any) -> None:
    add = _command(commands, "convert", "write a verified bundle with a frozen graph")
    add("source", metavar="SOURCE", help="a run, an .onnx, .pt2 or TorchScript file, or file.py:function")
    add("--out", type=path, required=True, metavar="BUNDLE")
    add("--like", type=path, metavar="OLD.pb", help="take tensor names, types and layouts from this graph")
    add(
        "--formats",
        type=names,
        metavar="pb,saved-model,checkpoint,tflite,tfjs",
        help="by default, those that the recipe's clients load",
    )
    add(
        "--runtime",
        dest="runtimes",
        action="append",
        metavar="PYTHON",
        help="verify in this interpreter too; may be repeated",
    )
    add("--join-at", type=names, metavar="A,B", help="the old graph's tensors that the model takes and gives")
    add("--range", type=numbers, metavar="0,255", help="what clients feed for black and white, if not the run's")
    add("--target", help="the consumer that must run the graph: 1.13, 1.15 (the default), current or opencv")
    add("--signature", metavar="NAME", help="of the SavedModel; by default serving_default")
    add("--input-keys", type=names, metavar="A,B", help="what the signature calls its inputs")
    add("--output-keys", type=names, metavar="A,B", help="what the signature calls its outputs")
    add("--encoded-images", action="store_true", help="the SavedModel takes JPEG and PNG files, and gives labels")
    add("--model-version", type=natural, metavar="N", help="of serving/N; by default the next")
    add("--backend", choices=["native", "onnx-tf"])
    precisions = ["float32", "bfloat16", "float16", "int8-weights", "int8", "integer"]
    add("--precision", choices=precisions, help="the last four are of a TensorFlow Lite model")
    add("--examples", type=path, metavar="FILE", help=".npy or .npz of real inputs, to calibrate and judge it on")
    add("--max-error", type=float, metavar="SHARE", help="the relative error that reduced precision may have")
    add("--no-verify", dest="verify", action="store_false")
    add("--keep-data", action="store_true", help="keep the example and real images in the bundle, to verify on later")
    add("--input-names", type=names, metavar="A,B")
    add("--output-names", type=names, metavar="A,B")
    add("--channels-last", type=names, nargs="?", const=True, metavar="A,B", help="these tensors, or all images")
    add(
        "--dynamic-axes",
        type=axes,
        action="append",
        metavar="INPUT=0,3:8..2048",
        help="free axes, each perhaps with its range; by default the batch",
    )
    add("--fixed-shape", action="store_true", help="no free axes, not even the batch")
    add("--input-shape", type=sizes, action="append", metavar="1,3,224,224", help="of a float32 example input")
    add(
        "--example",
        type=path,
        metavar="FILE",
        help=".npy, or .npz in the model's order or by old tensor name",
    )
    add("--weights", metavar="FILE", help="a state dict, safetensors file or checkpoint to load into the module")
    add("--random", action="store_true", help="convert a model that draws random numbers")
    add("--onnx-inputs", type=names, metavar="A,B", help="cut an .onnx file, so that these tensors are fed")
    add("--onnx-outputs", type=names, metavar="A,B", help="cut an .onnx file, so that these tensors are fetched")
    add("--rules", action="append", metavar="FILE.py", help="a file that registers lowering rules")
    _old_graph_options(add)
    _trust_option(add)


def _add_serving(commands: Any) -> None:
    add = _command(commands, "verify", "replay a bundle's stored vectors")
    add("bundle", type=path, metavar="BUNDLE")
    add("--runtime", dest="runtimes", action="append", metavar="PYTHON", help="in this interpreter; may be repeated")
    add("--like", type=path, metavar="OLD.pb", help="check instead that it has this graph's contract")
    add("--example", type=path, metavar="FILE.npz", help="what a client feeds, if --like cannot make that up")
    _old_graph_options(add)

    add = _command(commands, "predict", "classify images with a bundle")
    add("bundle", type=path, metavar="BUNDLE")
    add("images", nargs="+", metavar="IMAGE", help="files, or folders of them")
    add("--top", type=int, default=3, metavar="N")
    _serving_options(add)

    add = _command(commands, "evaluate", "score a run or a bundle on labelled images")
    add("model", type=path, metavar="RUN_OR_BUNDLE")
    add("--data", type=path, required=True, metavar="PATH")
    add("--out", type=path, metavar="FOLDER", help="for the pictures; by default NAME-evaluation")
    add("--no-pictures", dest="pictures", action="store_false")
    _data_options(add)
    _serving_options(add)
    _trust_option(add)


def _add_migration(commands: Any) -> None:
    add = _command(commands, "inspect", "show a model file's tensors, signatures, and front, network and back")
    add(
        "file", type=path, metavar="FILE", help="a frozen graph, SavedModel, checkpoint, .h5, .onnx, .tflite, or bundle"
    )
    add("--example", type=path, metavar="FILE.npz", help="what a client feeds, by tensor name or signature key")
    _old_graph_options(add)

    add = _command(commands, "import", "turn the network of a TensorFlow model into a PyTorch run, with its source")
    add("old", type=path, metavar="OLD", help="a frozen graph, checkpoint or SavedModel")
    add("--out", type=path, required=True, metavar="RUN")
    add("--example", type=path, metavar="FILE.npz", help="what a client feeds, by tensor name or signature key")
    _image_client_options(add)
    add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow reads the graph")
    _old_graph_options(add)


def _add_compare(commands: Any) -> None:
    add = _command(commands, "compare", "check a new model against the one that it replaces, as the old client")
    add("old", type=path, metavar="OLD", help="a frozen graph, checkpoint, SavedModel or bundle")
    add("new", type=path, metavar="NEW", help="another")
    add("--data", type=path, metavar="PATH", help="images to compare on; with labels, accuracy is compared too")
    add("--example", type=path, metavar="FILE.npz", help="what a client feeds, by tensor name or signature key")
    add("--out", type=path, metavar="PAGE.html", help="by default NEW-comparison.html")
    add("--no-page", dest="page", action="store_false")
    add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow runs both")
    _image_client_options(add)
    _old_graph_options(add)
    _data_options(add)


def _add_data(commands: Any) -> None:
    actions = commands.add_parser("data", help="generate, pack, unpack, count or show data").add_subparsers(
        dest="action", required=True
    )
    add = _command(actions, "generate", "draw captchas", reports=False)
    add("--out", type=path, required=True, metavar="FOLDER")
    add("--count", type=int, default=50_000, metavar="N")
    add("--seed", type=natural, help="by default a new one, so that a second set can test the first")
    summaries = {
        "pack": "write shuffled train and test TFRecords",
        "unpack": "write class folders of PNG files",
        "count": "count the images of each class",
        "show": "draw a labelled grid",
    }
    for action, summary in summaries.items():
        add = _command(actions, action, summary, reports=action == "count")
        add("path", type=path, metavar="PATH", help="a folder, record file, archive or table of labels")
        add("--recipe", required=action == "pack", help=f"whose preprocessing and classes apply: {RECIPES}")
        _data_options(add)
        if action != "count":
            add("--out", type=path, required=True, metavar="FILE.png" if action == "show" else "FOLDER")
        if action in ("pack", "show"):
            add("--seed", type=natural, default=0)
        if action == "pack":
            add(
                "--validation", type=float, metavar="SHARE", help="the share for the test file; by default the recipe's"
            )
        if action == "show":
            add("--count", type=int, default=32, metavar="N")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="torch2pb",
        description="Train in PyTorch, and serve TensorFlow clients a verified frozen graph.",
        epilog="Exit status: 0 done, 1 verification or comparison failed, 2 bad input, 3 a bug in torch2pb.",
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = _command(commands, "demo", "generate, train, convert, verify and predict, with no download", reports=False)
    add("--out", type=path, default=Path("demo"), metavar="FOLDER")
    for add_commands in (_add_train, _add_convert, _add_serving, _add_migration, _add_compare, _add_data):
        add_commands(commands)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if options.verbose:
        os.environ["TORCH2PB_VERBOSE"] = "1"
    # On a busy machine, PyTorch's threads would otherwise spend most of their time spinning for one another.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(100_000)  # importing and exporting make millions of objects, and hardly any garbage
    from tf_runtime.errors import exit_status_of
    from tf_runtime.images import ignore_pillows_warnings
    from torch2pb import commands

    ignore_pillows_warnings()
    command = getattr(commands, "import_" if options.command == "import" else options.command)
    return exit_status_of(lambda: command(options))
