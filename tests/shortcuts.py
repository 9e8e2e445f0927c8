"""Work that libraries repeat for each of the tests' thousands of runs, and that no assertion is about.

A test that starts the real interpreter, `sys.executable`, takes none of these shortcuts.
"""

import copy
import functools
import gc
import os
import pickle
from pathlib import Path

import numpy as np
from hydra._internal import config_loader_impl
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.defaults_list import Overrides, create_defaults_list
from hydra._internal.hydra import Hydra
from matplotlib.figure import Figure

CONF = str(Path(__file__).resolve().parents[1] / "conf")


def take():
    gc.set_threshold(50_000)
    os.fsync = lambda file: None  # no test cuts the power

    draw = Figure.savefig  # the marker `draws` sets this variable
    Figure.savefig = lambda *given, **options: draw(*given, **options) if "TESTS_DRAW" in os.environ else None

    load_text = np.loadtxt
    digits = functools.cache(load_text)
    np.loadtxt = lambda path, **options: (digits if "digits.csv" in str(path) else load_text)(path, **options).copy()

    get_mode = Hydra.get_mode  # it composes the whole config a second time, only to look for hydra.mode
    Hydra.get_mode = lambda self, **given: get_mode(self, **given) if "hydra.mode" in str(given) else None

    ConfigRepository.load_config = remembered(ConfigRepository.load_config, key_of_file)
    CachingConfigRepository.__init__ = share_sources
    config_loader_impl.create_defaults_list = defaults_list_of_groups
    merge = ConfigLoaderImpl._compose_config_from_defaults_list
    ConfigLoaderImpl._compose_config_from_defaults_list = remembered(merge, key_of_merge)


def remembered(function, key_of):
    """Each caller gets a copy of its own. Unpickling one is ten times as fast as building it."""
    answers = {}

    def remembering(*given, **options):
        key = key_of(*given, **options)
        if key not in answers:
            answer = function(*given, **options)
            try:
                answers[key] = pickle.dumps(answer)
            except pickle.PicklingError:  # the class of a plugin's config, which Hydra has imported twice
                return answer
        return pickle.loads(answers[key])

    return remembering


def share_sources(repository, delegate):
    """Hydra's deep copy includes every structured config that it knows."""
    repository.delegate = copy.copy(delegate)
    repository.cache = {}


def defaults_list_of_groups(repo, overrides_list, **options):
    """Only the overrides that choose options decide the list."""
    values = Overrides(repo, overrides_list).config_overrides
    groups = [override for override in overrides_list if override not in values]
    defaults = remembered_defaults_list(repo=repo, overrides_list=groups, **options)
    defaults.config_overrides = values
    return defaults


def key_of_defaults_list(repo, overrides_list, **options):
    files = [path for folder in folders_of(repo) if folder != CONF for path in Path(folder).rglob("*.yaml")]
    lines = [override.input_line for override in overrides_list]
    return repr([lines, options, folders_of(repo), [(path, path.read_bytes()) for path in files]])


remembered_defaults_list = remembered(create_defaults_list, key_of_defaults_list)


def folders_of(repository):
    return [source.path for source in repository.get_sources() if source.scheme() == "file"]


def key_of_file(repository, config_path):
    """The text of the test's own files counts, since tests edit them. The project's conf/ stays as it is."""
    folders = folders_of(repository)
    paths = [Path(folder, config_path.removesuffix(".yaml") + ".yaml") for folder in folders if folder != CONF]
    return repr([config_path, CONF in folders, [(path, path.read_bytes()) for path in paths if path.is_file()]])


def key_of_merge(loader, defaults, repo):
    return repr([(default.package, default.primary, key_of_file(repo, default.config_path)) for default in defaults])
