"""Label images by their folders or their names, where there is no table."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from tf_runtime.errors import InputError, abridged
from torch_models.data.files.names import Name, is_only_a_part, part_of, suggests_labels
from torch_models.data.files.tree import Files
from torch_models.data.labelling.labels import CHARS74K, label_of_folder
from torch_models.data.labelling.parts import grouped, part_in, shared_depth
from torch_models.data.record import Label

_SERIAL = re.compile(r"(.*_)?(image|img|captcha)\d+", re.IGNORECASE)  # what comes before _LABEL in the usual form


def are_parts(folders: Collection[str], have_subfolders: bool = False) -> bool:
    """Whether sibling folders are parts. `freight train` and `steam train` are classes."""
    parts = set(map(part_of, folders))
    return None not in parts and (len(parts) > 1 or have_subfolders or all(map(is_only_a_part, folders)))


@dataclass(frozen=True)
class Layout:
    files: Files
    known: Collection[str]  # classes to expect: a lone folder of such a name is a class, not a wrapper
    trusts_names: bool  # the user has named the classes, so the ends of file names are labels

    def parts(self, names: list[Name]) -> dict[str, dict[Name, Label]]:
        depth = self._wrappers(names)
        by_folder = collections.defaultdict(list)
        for name in names:
            by_folder[name[depth]].append(name)
        with_subfolders = {name[depth] for name in names if len(name) > depth + 2}
        is_flat = all(len(name) == depth + 1 for name in names)
        if not is_flat and are_parts(by_folder, with_subfolders == by_folder.keys()):
            return self._part_folders(by_folder)
        if not is_flat:
            self._require_no_stray_part(by_folder, with_subfolders)
        return self._parts_within_classes(self._labels(names), depth)

    def _part_folders(self, by_folder: dict[str, list[Name]]) -> dict[str, dict[Name, Label]]:
        parts: dict[str, dict[Name, Label]] = {}
        layout = self
        for folder in sorted(by_folder, key=lambda folder: part_of(folder) != "train"):
            labels = layout._labels(by_folder[folder])
            parts.setdefault(part_of(folder) or "", {}).update(labels)
            layout = replace(layout, known={*layout.known, *(label.text for label in labels.values())})
        return parts

    def _require_no_stray_part(self, folders: Collection[str], with_subfolders: set[str]) -> None:
        """Beside other folders, a part's folder would be trained on as a class."""
        named = [folder for folder in folders if part_of(folder)]
        sure = [folder for folder in named if is_only_a_part(folder) or folder in with_subfolders]
        parts = set(map(part_of, sure))
        holds_classes = any(is_only_a_part(folder) and folder in with_subfolders for folder in named)
        may_be_the_vehicle = parts == {"train"} and len(folders) > 2  # as in bus/, car/ and train/
        if len(parts) > 1 or (holds_classes and not may_be_the_vehicle):
            others = [folder for folder in folders if folder not in sure]
            raise InputError(
                f"{self.files.path} has folders for parts, {abridged(sure)}, and also {abridged(others)}; "
                "move those away, or point at one folder of classes"
            )

    def _parts_within_classes(self, labels: dict[Name, Label], depth: int) -> dict[str, dict[Name, Label]]:
        """As in box/test/1.png, box/test_1.png or test_1_box.png."""

        def part(name: Name) -> str | None:
            if len(name) == depth + 1:
                return part_of(name[-1].rpartition("_")[0])
            found = part_in(name[depth + 1 :])
            return None if found == part_of(name[depth]) else found  # the class `train` may hold train_1.png

        parts = {name: part(name) for name in labels}
        found = set(parts.values()) - {None}
        if "train" not in found or len(found) < 2:
            return {"": labels}
        groups = grouped(self.files, parts, "Put train, val or test in their names or their folders' names")
        return {part: {name: labels[name] for name in names} for part, names in groups.items()}

    def _wrappers(self, names: list[Name]) -> int:
        """How many leading folders all the files share, short of a class."""
        shared = names[0][: shared_depth(names)]
        classes = (i for i, folder in enumerate(shared) if folder in CHARS74K or label_of_folder(folder) in self.known)
        return next(classes, len(shared))

    def _labels(self, names: list[Name]) -> dict[Name, Label]:
        files = self.files
        if all(len(name) > 1 and name[-2] in CHARS74K for name in names):
            trees = sorted({name[:-2] for name in names})
            if len(trees) > 1:
                choices = abridged(map(files.describe, trees))
                raise InputError(f"{files.path} holds several Chars74K trees; point at one of {choices}")
            depth = len(names[0]) - 2
        else:
            depth = self._wrappers(names)
        loose = [name for name in names if len(name) == depth + 1]
        if len(loose) == len(names):
            return self._labels_from_file_names(names)
        if loose:
            raise InputError(f"{files.describe(loose[0])} is in no class folder, so it has no label")
        root, folders = names[0][:depth], {name[depth] for name in names}
        if any((*root, folder) in files.archive_folders for folder in folders) and len(folders) > 1:
            raise InputError(
                f"{files.path} holds archives that are not named as parts, {abridged(sorted(folders))}; "
                "point at one, or unpack them into class folders"
            )
        self._require_no_empty_class(root, folders)
        labels = {folder: Label(label_of_folder(folder)) for folder in folders}
        if len(set(labels.values())) < len(labels):
            [(label, _)] = collections.Counter(labels.values()).most_common(1)
            twins = abridged(sorted(folder for folder in folders if labels[folder] == label))
            raise InputError(f"the folders {twins} of {files.path} both stand for {label.text}; merge them")
        return {name: labels[name[depth]] for name in names}

    def _require_no_empty_class(self, root: Name, filled: Collection[str]) -> None:
        empty = [folder for folder in self.files.folders if folder[:-1] == root and folder[-1] not in filled]
        if empty:
            raise InputError(f"a class has no images: {abridged(map(self.files.describe, sorted(empty)))}")

    def _labels_from_file_names(self, names: list[Name]) -> dict[Name, Label]:
        files, folder = self.files, names[0][:-1]
        own_name = label_of_folder(files.root.resolve().name or "/")
        if not folder and files.root == files.path and own_name in self.known:
            return dict.fromkeys(names, Label(own_name))
        labels, prefixes = {}, set()
        for name in names:
            prefix, underscore, label = name[-1].rpartition(".")[0].rpartition("_")
            if not (underscore and label):
                if folder:
                    self._require_no_empty_class(folder[:-1], folder[-1:])
                raise InputError(
                    f"{files.describe(name)} has no label: "
                    "use two or more class folders, a CSV table, or names like image1_LABEL.png"
                )
            labels[name] = Label(label)
            prefixes.add(prefix)
        if not self.trusts_names and (reason := self._why_names_may_mislead(labels, prefixes)):
            raise InputError(
                f"the end of the name {files.describe(names[0])} may not be its label, since {reason}. "
                "If it is, add --classes all. If not, use two or more class folders, or a CSV table beside the images"
            )
        return labels

    def _why_names_may_mislead(self, labels: dict[Name, Label], prefixes: set[str]) -> str | None:
        files, folder = self.files, next(iter(labels))[:-1]
        tables = [files.describe(name) for name in files.names if name not in labels and _may_hold_labels(name)]
        if not folder and files.path.is_dir():
            above = files.path.resolve().parent.glob("*.[ct]sv")
            tables += [str(path) for path in above if suggests_labels(path.name) or path.stem == files.path.name]
        if tables:
            return f"{tables[0]} may hold the labels, and was not read as a table of these images"
        is_usual_form = all(map(_SERIAL.fullmatch, prefixes))
        has_unique_prefixes = len(prefixes) == len(labels)
        is_archives_own_folder = files.is_archive and len(folder) == 1
        is_wrapper = not folder or part_of(folder[-1]) or is_archives_own_folder
        if not (is_wrapper or (is_usual_form and has_unique_prefixes)):
            return f"the folder {folder[-1]} may be one class"
        are_numbers = all(label.text.isdecimal() for label in labels.values())
        if are_numbers and not (is_usual_form or has_unique_prefixes):
            return "it may be a number that tells files of one name apart"
        return None


def _may_hold_labels(name: Name) -> bool:
    suffix = name[-1].lower().rpartition(".")[2]
    is_document = suffix in ("csv", "tsv", "txt", "json", "jsonl", "xml", "mat", "npy", "parquet")
    return suffix in ("xlsx", "xls", "ods") or (is_document and suggests_labels(name[-1]))
