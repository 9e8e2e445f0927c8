"""Read new inputs for a trained model, a chunk at a time, as its training data was read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from plainloop.base.errors import UserError
from plainloop.config.instantiate import build
from plainloop.data.images.folders import SUFFIXES
from plainloop.data.spec import Spec
from plainloop.runs import files
from plainloop.use.inputs.arrays import read_array, read_array_file
from plainloop.use.inputs.chunk import Chunk
from plainloop.use.inputs.dataset import read_dataset
from plainloop.use.inputs.images import read_images, read_label_table


def read(source: object, spec: Spec, data_config: dict[str, Any], labelled: bool, notes: list[str]) -> Iterator[Chunk]:
    """`source` is a path, an array, a DataFrame or a Dataset. `data_config` is the run's config["data"].

    Once the last chunk is read, `notes` has gained what the user should know about these inputs.
    """
    if isinstance(source, str | Path):
        source = Path(source).expanduser()
        if not source.exists():
            raise UserError(f"{source} does not exist. Check the path.")
    is_empty = True
    for chunk in _chunks(source, spec, data_config, labelled, notes):
        is_empty = False
        yield chunk
    if is_empty:
        name = source if isinstance(source, Path) else "The input"
        samples = "samples with labels" if labelled else "samples"
        raise UserError(f"{name} holds no {samples}.")


def _chunks(
    source: object, spec: Spec, data_config: dict[str, Any], labelled: bool, notes: list[str]
) -> Iterator[Chunk]:
    if spec.table:
        from plainloop.use.inputs.table import read_table  # only a table's run waits for pyarrow's import

        return read_table(source, spec, data_config, labelled, notes)
    if isinstance(source, Dataset):
        return read_dataset(source, data_config, labelled)
    if not isinstance(source, Path):
        return read_array(source, spec)

    suffix = source.suffix.lower()
    if suffix in (".yaml", ".yml"):
        dataset = build("input", files.read_yaml(source))
        return read_dataset(dataset, data_config, labelled)
    if suffix in (".npy", ".npz"):
        return read_array_file(source, spec, data_config, labelled)
    is_image_or_folder = source.is_dir() or source.name.lower().endswith(SUFFIXES)
    if is_image_or_folder and spec.images and spec.white:
        return read_images(source, spec, labelled)
    if labelled and spec.images and spec.white and suffix in (".csv", ".tsv", ".txt", ".xlsx", ".parquet"):
        return read_label_table(source, spec, data_config, notes)

    accepted = ".npy, .npz, or a YAML file that names a Dataset"
    if spec.white:
        accepted = f"an image, a folder of images, {accepted}"
    raise UserError(f"This run cannot read {source.name}. Give {accepted}.")
