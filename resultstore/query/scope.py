"""The names that `admin` imports from here."""

from resultstore.query.selection import Names as Names, find_trial as find_trial
from resultstore.storage.rows import among as among
