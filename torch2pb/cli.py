"""The command line's options. `commands.py` acts on them."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

RECIPES = "hanzi32, fnt128, fnt64, hwdb64, mnist28, hnd28, captcha28, or a .toml file"
DATA = "labelled images: a folder, record file, archive or table of labels"
OLD_MODEL = "a frozen graph, checkpoint, SavedModel or Keras .h5 file"

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
AddOption: TypeAlias = Callable[..., argparse.Action]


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


class _Command:
    """Adds one command, and its options under headings. `make docs` writes docs/commands.md from their help."""

    def __init__(self, commands: Commands, name: str, summary: str, reports: bool = True) -> None:
        description = summary[0].upper() + summary[1:] + "."
        self._parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        self.add: AddOption = self._parser.add_argument
        if reports:
            self.add("--json", action="store_true", help="print the result as JSON")
        self.add("--verbose", action="store_true", help="show library logs, and tracebacks")

    def heading(self, title: str) -> AddOption:
        return self._parser.add_argument_group(title).add_argument


def _data_options(add: AddOption) -> None:
    add("--classes", type=names, metavar="A,B", help="keep only these classes, in this order; or all")
    add("--image-key", metavar="KEY", help="the TFRecord feature or table column that holds the image")
    add("--label-key", metavar="KEY", help="the TFRecord feature or table column that holds the label")


def _old_graph_options(add: AddOption) -> None:
    add("--old-inputs", type=names, metavar="A,B", help="the tensors that clients feed, if the old graph is ambiguous")
    add("--old-outputs", type=names, metavar="A,B", help="the tensors that they fetch")


def _old_client_options(command: _Command) -> None:
    add = command.heading("what the old clients feed and fetch")
    _old_graph_options(add)
    add("--example", type=path, metavar="FILE.npz", help="values that a client feeds, by tensor name or signature key")


def _image_client_options(command: _Command) -> None:
    add = command.heading("how the clients of an image classifier prepare an image")
    add("--labels", metavar="FILE_OR_A,B", help="the classes in output order: a list, or a file with one on each line")
    add("--range", type=numbers, metavar="0,255", help="what they feed for black and for white; write --range=-1,1")
    add("--colour", choices=["grey", "rgb", "bgr"], help="the channels that they feed")
    add("--resize", metavar="FILTER", help="how they resize, such as pil-bilinear, pil-lanczos or opencv-linear")
    add("--ink", choices=["dark", "light"], help="whether they feed dark writing on light paper, or light on dark")
    add("--size", type=sizes, metavar="HEIGHT,WIDTH", help="the size that they feed, if the graph does not show it")


def _running_options(add: AddOption) -> None:
    add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow runs the bundle; by default this one")
    add("--format", help="which of the bundle's formats to run, such as saved-model or tflite; by default its first")


def _trust_option(add: AddOption) -> None:
    add("--trust-code", action="store_true", help="run the Python file that a run names as its network")


def _add_demo(commands: Commands) -> None:
    add = _Command(
        commands, "demo", "generate, train, convert, verify and predict, with no download", reports=False
    ).add
    add("--out", type=path, default=Path("demo"), metavar="FOLDER", help="the folder to write; by default demo")


def _add_train(commands: Commands) -> None:
    command = _Command(commands, "train", "train an image classifier; repeat the command to resume it")
    command.add("recipe", nargs="?", metavar="RECIPE", help=f"what to train: {RECIPES}; by default that of --from")
    command.add("--out", type=path, required=True, metavar="RUN", help="the run to write, or to resume")

    add = command.heading("the data")
    add("--data", type=path, metavar="PATH", help=f"{DATA}; mnist28 and captcha28 have their own")
    add("--val", type=path, metavar="PATH", help="validation data; by default a share of --data is held out")
    add("--validation", type=float, metavar="SHARE", help="the share of --data to hold out, such as 0.2")
    _data_options(add)

    add = command.heading("the network")
    add("--net", metavar="NAME", help="the network: fast (the default), original, or another of the recipe's")
    add("--from", dest="parent", type=path, metavar="RUN", help="start from this run's network and weights")
    add("--stages", type=names, metavar="head,dense,all", help="the layers to train in turn, with --from")
    _trust_option(add)

    add = command.heading("the training, which is by default the recipe's")
    add("--epochs", type=int, metavar="N", help="passes over the data, in each stage")
    add("--stop-at", type=float, metavar="0.9", help="stop at this validation accuracy")
    add("--batch", type=int, metavar="N", help="images in each step, over all processes")
    add("--rate", type=float, metavar="FACTOR", help="scale the learning rates")
    add("--distortion", type=float, metavar="FACTOR", help="scale the augmentation; 0 turns it off")
    add("--seed", type=natural, metavar="N", help="decides the split, the first weights and the batches; by default 0")
    add("--device", help="where to train: cpu or cuda; by default cuda if a GPU works")


def _add_convert(commands: Commands) -> None:
    command = _Command(commands, "convert", "convert a model, verify the saved files, and write a bundle")
    command.add("source", metavar="SOURCE", help="a run, an .onnx, .pt2 or TorchScript file, or file.py:function")
    command.add("--out", type=path, required=True, metavar="BUNDLE", help="the bundle to write, or to replace")
    _model_options(command.heading("the model"))
    _tensor_options(command.heading("its inputs and outputs"))
    _like_options(command.heading("standing in for an old graph"))
    _file_options(command.heading("the files to write"))
    _signature_options(command.heading("the SavedModel, which each of these asks for"))
    _verification_options(command.heading("verification"))


def _model_options(add: AddOption) -> None:
    add(
        "--input-shape",
        type=sizes,
        action="append",
        metavar="1,3,224,224",
        help="make up a float32 example of this shape; repeat it for each input",
    )
    add(
        "--example",
        type=path,
        metavar="FILE",
        help="example inputs: an .npy file, or an .npz file in the model's order or by the old graph's tensor names",
    )
    add("--weights", metavar="FILE[:KEY]", help="a state dict, safetensors file or checkpoint to load into the module")
    add("--random", action="store_true", help="convert a model that draws random numbers")
    add("--onnx-inputs", type=names, metavar="A,B", help="cut an .onnx file, so that these tensors are fed")
    add("--onnx-outputs", type=names, metavar="A,B", help="cut an .onnx file, so that these tensors are fetched")
    add("--rules", action="append", metavar="FILE.py", help="a file that registers lowering rules; may be repeated")
    add("--trust-code", action="store_true", help="run a TorchScript file, or the Python file that a run names")


def _tensor_options(add: AddOption) -> None:
    add("--input-names", type=names, metavar="A,B", help="tensor names for the inputs; by default the arguments'")
    add("--output-names", type=names, metavar="A,B", help="tensor names for the outputs; by default the results' keys")
    add(
        "--channels-last",
        type=names,
        nargs="?",
        const=True,
        metavar="A,B",
        help="the tensors that clients have as [N,H,W,C]; without names, all images",
    )
    add(
        "--dynamic-axes",
        type=axes,
        action="append",
        metavar="INPUT=0,3:8..2048",
        help="an input's free axes, each perhaps with its range; repeat it for each input; by default the batch",
    )
    add("--fixed-shape", action="store_true", help="leave no axis free, not even the batch")
    add("--range", type=numbers, metavar="0,255", help="what clients feed for black and white, if not the run's")


def _like_options(add: AddOption) -> None:
    add("--like", type=path, metavar="OLD", help="keep this model's contract, and its front and back")
    add("--join-at", type=names, metavar="A,B", help="its tensors that the model takes and gives, if several would fit")
    _old_graph_options(add)


def _file_options(add: AddOption) -> None:
    add(
        "--formats",
        type=names,
        metavar="A,B",
        help="some of pb, saved-model, checkpoint, tflite and tfjs; by default pb, and the recipe's or the old model's",
    )
    add("--target", help="the consumer that must run the graph: 1.13, 1.15 (the default), current or opencv")
    add(
        "--precision",
        choices=["float32", "bfloat16", "float16", "int8-weights", "int8", "integer"],
        help="by default float32; bfloat16 is for the frozen graph, and the others for a TensorFlow Lite model",
    )
    add("--backend", choices=["native", "onnx-tf"], help="what lowers ONNX to TensorFlow; by default native")


def _signature_options(add: AddOption) -> None:
    add("--signature", metavar="NAME", help="the signature's name; by default serving_default")
    add("--input-keys", type=names, metavar="A,B", help="what the signature calls its inputs")
    add("--output-keys", type=names, metavar="A,B", help="what the signature calls its outputs")
    add("--encoded-images", action="store_true", help="the signature takes JPEG and PNG files, and gives labels")
    add("--model-version", type=natural, metavar="N", help="the number of the folder serving/N; by default the next")


def _verification_options(add: AddOption) -> None:
    add(
        "--runtime",
        dest="runtimes",
        action="append",
        metavar="PYTHON",
        help="verify in this interpreter's TensorFlow too; may be repeated",
    )
    add("--no-verify", dest="verify", action="store_false", help="do not run the saved files; the bundle says so")
    add("--keep-data", action="store_true", help="keep the example and real images in the bundle, to verify on later")
    add("--examples", type=path, metavar="FILE", help="real inputs, as .npy or .npz, to judge reduced precision on")
    add("--max-error", type=float, metavar="SHARE", help="the relative error that reduced precision may have")


def _add_verify(commands: Commands) -> None:
    command = _Command(commands, "verify", "replay a bundle's stored vectors, or check it against an old contract")
    command.add("bundle", type=path, metavar="BUNDLE", help="a folder that convert wrote")
    command.add(
        "--runtime",
        dest="runtimes",
        action="append",
        metavar="PYTHON",
        help="replay in this interpreter's TensorFlow, and not in torch2pb's own; may be repeated",
    )
    command.add("--like", type=path, metavar="OLD", help="check instead that this model's clients can use the bundle")
    _old_client_options(command)


def _add_predict(commands: Commands) -> None:
    add = _Command(commands, "predict", "classify images with a bundle").add
    add("bundle", type=path, metavar="BUNDLE", help="the bundle of an image classifier")
    add("images", nargs="+", metavar="IMAGE", help="image files, or folders of them")
    add("--top", type=int, default=3, metavar="N", help="how many classes to show for each; by default %(default)s")
    add("--as-is", action="store_true", help="feed images in the opposite ink without inverting them, like a client")
    _running_options(add)


def _add_evaluate(commands: Commands) -> None:
    command = _Command(commands, "evaluate", "score a run or a bundle on labelled images")
    add = command.add
    add("model", type=path, metavar="RUN_OR_BUNDLE", help="a run is scored in PyTorch, and a bundle in TensorFlow")
    add("--out", type=path, metavar="FOLDER", help="where the pictures go; by default NAME-evaluation")
    add("--no-pictures", dest="pictures", action="store_false", help="only print the scores")
    _running_options(add)
    _trust_option(add)

    add = command.heading("the data")
    add("--data", type=path, required=True, metavar="PATH", help=f"{DATA}; its test part, if it has one")
    _data_options(add)


def _add_inspect(commands: Commands) -> None:
    command = _Command(commands, "inspect", "show a model file's tensors, signatures, and front, network and back")
    command.add("file", type=path, metavar="FILE", help=f"{OLD_MODEL}; or a bundle, an .onnx or a .tflite file")
    _old_client_options(command)


def _add_import(commands: Commands) -> None:
    command = _Command(commands, "import", "turn the network of a TensorFlow model into a PyTorch run, with its source")
    command.add("old", type=path, metavar="OLD", help=OLD_MODEL)
    command.add("--out", type=path, required=True, metavar="RUN", help="the run to write")
    command.add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow reads it; by default this one")
    _old_client_options(command)
    _image_client_options(command)


def _add_compare(commands: Commands) -> None:
    command = _Command(commands, "compare", "check a new model against the one that it replaces, as the old client")
    add = command.add
    add("old", type=path, metavar="OLD", help="the deployed model: a frozen graph, checkpoint, SavedModel or bundle")
    add("new", type=path, metavar="NEW", help="the model that is to replace it, of any of those kinds")
    add("--out", type=path, metavar="PAGE.html", help="the page to write; by default NEW-comparison.html")
    add("--no-page", dest="page", action="store_false", help="only print the result")
    add("--runtime", metavar="PYTHON", help="the interpreter whose TensorFlow runs both; by default this one")

    add = command.heading("the data")
    add("--data", type=path, metavar="PATH", help="images to compare on; with labels, accuracy is compared too")
    _data_options(add)
    _old_client_options(command)
    _image_client_options(command)


def _data_reader(actions: Commands, name: str, summary: str) -> AddOption:
    add = _Command(actions, name, summary, reports=name == "count").add
    add("path", type=path, metavar="PATH", help=DATA)
    add("--recipe", required=name == "pack", help=f"whose preprocessing and classes apply: {RECIPES}")
    _data_options(add)
    return add


def _add_data(commands: Commands) -> None:
    data = commands.add_parser("data", help="generate, pack, unpack, count or show data")
    actions = data.add_subparsers(dest="action", required=True)

    add = _Command(actions, "generate", "draw captchas of one digit, as files named by their label", reports=False).add
    add("--out", type=path, required=True, metavar="FOLDER", help="the folder to write")
    add("--count", type=int, default=50_000, metavar="N", help="how many to draw; by default %(default)s")
    add("--seed", type=natural, metavar="N", help="decides them; by default a new one, so that each set is fresh")

    add = _data_reader(actions, "pack", "write shuffled train and test TFRecords")
    add("--out", type=path, required=True, metavar="FOLDER", help="the folder to write")
    add("--seed", type=natural, default=0, metavar="N", help="decides the split and the order; by default %(default)s")
    add("--validation", type=float, metavar="SHARE", help="the share for the test file; by default the recipe's")

    add = _data_reader(actions, "unpack", "write class folders of PNG files")
    add("--out", type=path, required=True, metavar="FOLDER", help="the folder to write")

    _data_reader(actions, "count", "count the images of each class")

    add = _data_reader(actions, "show", "draw a labelled grid of some images")
    add("--out", type=path, required=True, metavar="FILE.png", help="the picture to write")
    add("--seed", type=natural, default=0, metavar="N", help="decides which are shown; by default %(default)s")
    add("--count", type=int, default=32, metavar="N", help="how many to show; by default %(default)s")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="torch2pb",
        description="Convert PyTorch models for TensorFlow's consumers, and verify them in those consumers' runtimes.",
        epilog="Exit status: 0 done, 1 verification or comparison failed, 2 bad input, 3 a bug in torch2pb.",
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    converting = (_add_convert, _add_verify, _add_predict)
    replacing = (_add_inspect, _add_import, _add_compare)
    training = (_add_train, _add_evaluate, _add_data)
    for add_command in (*converting, *replacing, *training, _add_demo):
        add_command(commands)
    return top


def _leave_uncollected() -> None:
    """Python would take half a second to collect its objects as it exits."""
    gc.freeze()
    if "triton" in sys.modules:  # PyTorch imports it, and from 3.9 on it would list its own objects as leaks
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if options.verbose:
        os.environ["TORCH2PB_VERBOSE"] = "1"
    # On a busy machine, PyTorch's threads would otherwise spend most of their time spinning for one another.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(100_000)  # importing and exporting make millions of objects, and hardly any garbage
    atexit.register(_leave_uncollected)
    from tf_runtime.errors import exit_status_of
    from tf_runtime.images import ignore_pillows_warnings
    from torch2pb import commands
    from torch2pb_host.disks import naming_disk_faults

    ignore_pillows_warnings()
    command = getattr(commands, "import_" if options.command == "import" else options.command)
    return exit_status_of(naming_disk_faults()(lambda: command(options)))
