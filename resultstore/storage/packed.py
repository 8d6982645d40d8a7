"""The tables that hold results: packed rows, the side values that rows cannot hold, and column chunks."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, SmallInteger, Table
from sqlalchemy.orm import Mapped

from resultstore.storage.models import CLUSTERED, ID, Base, key_column, owner_column, table_of

SLOTS = 32


class Row(Base):
    """One block of one result. Every result has a row for block 0; the masks have a bit for each slot."""

    __table__ = Table(
        "_rs_row",
        Base.metadata,
        Column(
            "trial_id",
            ID,
            ForeignKey("_rs_trial.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        Column("block", Integer, primary_key=True),
        Column("step", BigInteger, primary_key=True),
        Column("seq", BigInteger, primary_key=True),  # Its place in the trial's logged order.
        Column("attempt_id", BigInteger, nullable=False),
        Column("event", BigInteger, nullable=False),
        Column("elapsed", BigInteger, nullable=False),  # Since the trial's `epoch`: fewer bytes than a whole time.
        Column("present", BigInteger, nullable=False),
        Column("ints", BigInteger, nullable=False),
        Column("bools", BigInteger, nullable=False),
        Column("aside", BigInteger, nullable=False),  # The slots that have a `SideValue`.
        Column("attempt", Integer, nullable=False),
        Column("step_key", SmallInteger, nullable=False),  # A `step` key gave the step: 1 an int, 2 a float.
        Column("superseded", Boolean, nullable=False),
        *(Column(f"v{slot}", Double) for slot in range(SLOTS)),
        **CLUSTERED,
    )


class SideValue(Base):
    """A logged value that a float column cannot hold exactly."""

    __tablename__ = "_rs_aside"
    __table_args__ = CLUSTERED

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    step: Mapped[int] = key_column()
    seq: Mapped[int] = key_column()
    position: Mapped[int] = key_column()
    text: Mapped[str | None]
    type: Mapped[str]
    exact: Mapped[bytes | None]


class Chunk(Base):
    """One key's numbers in one stretch of an attempt's results. `chunks/layout.py` has the negative positions."""

    __tablename__ = "_rs_chunk"

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    position: Mapped[int] = key_column()
    first_seq: Mapped[int] = key_column()  # Of the stretch.
    length: Mapped[int]
    kinds: Mapped[int]
    # These five describe the stretch, in its chunk of steps.
    attempt_id: Mapped[int | None]
    attempt: Mapped[int | None]
    last_seq: Mapped[int | None]
    low_step: Mapped[int | None]
    high_step: Mapped[int | None]
    places: Mapped[bytes | None]  # Which results have the key, unless all do. For steps, each `seq` if they skip.
    slots: Mapped[bytes | None]  # Each number's slot, in a shared chunk.
    types: Mapped[bytes | None]  # Each number's kind, where they differ.
    numbers: Mapped[bytes]  # Last, so that SQLite reads the others without it.


rows, side_values, chunks = map(table_of, (Row, SideValue, Chunk))
