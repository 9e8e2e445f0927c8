"""Keep out of validation and the test what the run named in init_from has trained on."""

from pathlib import Path

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.config.defaults import Config
from plainloop.data.pipeline.prepare import Prepared
from plainloop.runs.folder import shown
from plainloop.runs.trained_on import Samples, TrainedOn, require_same_split


def unseen_by(parent: Path, prepared: Prepared, config: Config) -> Prepared:
    """Other split settings are refused. Where the data has grown, no setting would help, so those samples go."""
    samples = Samples(prepared, config)
    seen = ranks.from_first(lambda: samples.trained_on_by(parent))
    rows = samples.held_out_among(seen)
    if rows.size == 0:
        return prepared
    ranks.from_first(lambda: require_same_split(samples, parent, seen))

    unseen = prepared.without_scoring(rows)
    for name in ("val", "test"):
        if len(prepared.rows[name]) > 0 and len(unseen.rows[name]) == 0:
            raise UserError(
                f"init_from={shown(parent)} may have trained on every {name} sample of this run. "
                f"Give samples that it has never seen, or go without: data.{name}_size=0"
            )
    return unseen


def as_scored_by(run: Path, prepared: Prepared) -> Prepared:
    """A stored run leaves out what it first left out, even if its parent is gone."""
    stored = ranks.from_first(lambda: TrainedOn.read(run))
    if stored is None or stored.not_scored.size == 0:
        return prepared
    return prepared.without_scoring(stored.not_scored)
