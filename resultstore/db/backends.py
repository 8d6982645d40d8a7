"""From a location to its database."""

from resultstore.db.database import Database
from resultstore.db.location import Location
from resultstore.db.sqlite import SQLiteDatabase


def database_at(location: Location) -> Database:
    """The database at a location. No connection is opened yet."""
    if location.path:
        return SQLiteDatabase(location, location.path)
    from resultstore.db.postgres import PostgresDatabase

    return PostgresDatabase(location)
