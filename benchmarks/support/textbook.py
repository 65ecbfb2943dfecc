"""The consumer that a tutorial would lead to: aiomqtt, pydantic, and an ORM commit for each message.

It keeps a latest table and a history table, as durably as podcourier does.
Run: python -m benchmarks.support.textbook PORT DB
"""

import asyncio
import sys
from datetime import UTC, datetime
from typing import Any

import aiomqtt
import msgpack
from sqlalchemy import JSON, Index, create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from podcourier.cloud.store.database import database_url
from podcourier_schemas import PodStatusRequest

STATUS_TOPIC, DONE_TOPIC = "textbook/status", "textbook/done"
# The same as in podcourier's store, to keep the comparison fair.
_PRAGMAS = """
    PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA cache_size = -65536; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 8192;
"""


class Base(DeclarativeBase):
    pass


class _Status:
    namespace: Mapped[str]
    name: Mapped[str]
    phase: Mapped[str]
    status: Mapped[dict[str, Any]] = mapped_column(JSON)
    received_at: Mapped[datetime]


class Latest(_Status, Base):
    __tablename__ = "latest"
    node: Mapped[str] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(primary_key=True)


class History(_Status, Base):
    __tablename__ = "history"
    __table_args__ = (Index("history_pod", "node", "uid", "id"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    node: Mapped[str]
    uid: Mapped[str]


def open_tables(db: str) -> Any:
    engine = create_engine(database_url(db))
    if engine.name == "sqlite":
        event.listen(engine, "connect", lambda connection, _: connection.executescript(_PRAGMAS))
    Base.metadata.create_all(engine)
    return engine


def _store(session: Session, node: str, payload: bytes) -> None:
    request = PodStatusRequest.model_validate(msgpack.unpackb(payload))
    status = request.model_dump()["Status"]
    values = {"node": node, "uid": request.UID, "namespace": request.Namespace, "name": request.Name}
    values |= {"phase": status["phase"], "status": status, "received_at": datetime.now(UTC)}
    session.merge(Latest(**values))
    session.add(History(**values))
    session.commit()


async def _consume(port: int, db: str) -> None:
    engine = open_tables(db)
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe(f"{STATUS_TOPIC}/+")
        print("listening", flush=True)
        async for message in client.messages:
            if not message.payload:  # The end marker: reply that every earlier message is stored.
                await client.publish(DONE_TOPIC)
                continue
            with Session(engine) as session:
                _store(session, message.topic.value.rpartition("/")[2], message.payload)


if __name__ == "__main__":
    asyncio.run(_consume(int(sys.argv[1]), sys.argv[2]))
