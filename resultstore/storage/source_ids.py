"""Find a trial by the id that another tool gave it."""

from sqlalchemy import Select, select

from resultstore.storage.models import Experiment, Trial


def with_source_id(experiment: str, source_id: str) -> Select[int]:
    """The id of the latest such trial that is in the experiment, or was opened in it."""
    is_there = (Experiment.name == experiment) | (Trial.opened_in == experiment)
    found = select(Trial.id).join(Experiment).where(Trial.source_id == source_id, is_there)
    return found.order_by(Trial.started_at.desc()).limit(1)
