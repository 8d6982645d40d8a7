"""From a location to its database."""

from resultstore.schema.database import Database
from resultstore.schema.location import Location
from resultstore.schema.sqlite import SQLiteDatabase


def database_at(location: Location) -> Database:
    """Connects to nothing yet."""
    if location.path:
        return SQLiteDatabase(location, location.path)
    from resultstore.schema.postgres import PostgresDatabase

    return PostgresDatabase(location)
