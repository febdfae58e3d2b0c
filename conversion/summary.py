"""What `convert` returns, and prints."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tf_runtime.contract import Contract
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest, all_verified, skipped


@dataclass(frozen=True)
class Report:
    """What `convert` returns. As a string, it is the summary that the command prints.

    Attributes:
        bundle: The folder that was written.
        manifest: Its manifest, which has the contract and the verdicts.
        notes: What else to know of the conversion, such as a batch size that had to be fixed.
    """

    bundle: Path
    manifest: Manifest
    notes: list[str]

    @property
    def verified(self) -> bool:
        """Whether every saved file was run, and agreed with the model."""
        return all_verified(self.manifest.verdicts)

    def __str__(self) -> str:
        manifest = self.manifest
        files = ", ".join(FILE_OF_FORMAT[name] for name in manifest.formats)
        lines = [f"Wrote {self.bundle}: {files}", str(manifest.contract)]
        if manifest.preprocessing:
            lines.append(f"  images {manifest.preprocessing}")
        lines += [f"  stops with an error unless {condition}" for condition in manifest.conditions]
        lines += [f"  {verdict}" for verdict in manifest.verdicts] or ["  NOT verified"]
        lines += [f"  {line}" for line in skipped(manifest, manifest.verdicts)]
        lines += [f"  needs current TensorFlow, since in 1.15 {cause}" for cause in manifest.needs_current_tensorflow]
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join(lines)


def batch_notes(contract: Contract) -> list[str]:
    first = contract.required_inputs[:1]
    return [f"the batch size is fixed: {spec}" for spec in first if spec.shape and all(spec.shape)]
