"""Made-up rows of `incidents`, for the tests of what reads them. Times are Unix seconds."""

from podcourier.cloud.store import bulk
from podcourier.cloud.store.schema.incident_tables import IncidentRow, incident_rows
from podcourier_schemas.times import from_milliseconds


def add_incident(
    database, kind, node, started, ended=None, *, namespace=None, workload=None, cause=None, **more
):
    times = round(started * 1000), ended and round(ended * 1000)
    with database.writing() as connection:
        bulk.insert(
            connection, incident_rows, [IncidentRow(kind, node, namespace, workload, *times, cause, **more)]
        )


def change_incident(database, incident_id, *, ended=None, **columns):
    columns |= {"ended_at": from_milliseconds(round(ended * 1000))} if ended else {}
    with database.writing() as connection:
        connection.execute(incident_rows.update().where(incident_rows.c.id == incident_id).values(columns))
