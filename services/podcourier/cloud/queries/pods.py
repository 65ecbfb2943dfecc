"""Pods: a page of them, and one in full."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, and_, func, literal_column, or_, select

from podcourier.cloud.queries.causes import cause
from podcourier.cloud.queries.clocks import on_cloud_clock
from podcourier.cloud.queries.questions import AnyRow, NotFound, Paged, Question, Words
from podcourier.cloud.queries.selectors import label_filter
from podcourier.cloud.store import views
from podcourier.cloud.store.tables import POD_NOT_READY, node_rows
from podcourier_schemas.kubernetes import Json

# Typed as Boolean it would be sent as `(…) = 1`, for which SQLite does not use the partial index.
NOT_READY: ColumnElement[bool] = literal_column(POD_NOT_READY)
_pod, _container = views.pods.c, views.containers.c
_LEFT_OUT_OF_LISTS = ("status_json", "labels")


class PodsQuestion(Paged):
    q: Words = ""
    node: Words | None = None
    namespace: Words | None = None
    workload: Words | None = None
    image: Words | None = None
    selector: Words = ""
    show: Literal["not-ready", "stale"] | None = None


def _search(connection: Connection, words: str) -> ColumnElement[bool]:
    """A whole UID or address, which an index finds, or else a part of the name."""
    exact = or_(_pod.uid == words, _pod.pod_ip == words, _pod.host_ip == words)
    if connection.execute(select(_pod.uid).where(exact).limit(1)).first():
        return exact
    return _pod.name.icontains(words, autoescape=True)


def _conditions(connection: Connection, question: PodsQuestion) -> list[ColumnElement[bool]]:
    wanted = question.model_dump(include={"node", "namespace", "workload"}, exclude_none=True)
    conditions = [_pod[name] == value for name, value in wanted.items()]
    conditions.append(label_filter(question.selector, connection.dialect.name == "sqlite"))
    if words := question.q.strip():
        conditions.append(_search(connection, words))
    if question.image is not None:
        its_own = and_(_container.node == _pod.node, _container.uid == _pod.uid)
        conditions.append(select(_container.name).where(its_own, _container.image == question.image).exists())
    if question.show is not None:
        conditions.append(NOT_READY if question.show == "not-ready" else _pod.stale)
    return conditions


def _described(row: AnyRow) -> Json:
    pod = row._asdict()
    skew = pod.pop("clock_skew_s")
    pod["since"] = on_cloud_clock(row.ready_since, row.observed_at, row.received_at, skew)
    pod["cause"] = None if row.ready else cause(row.status_json)
    return pod


_WITH_NODE = select(
    views.pods, node_rows.c.last_seen, node_rows.c.source_error, node_rows.c.clock_skew_s
).join_from(views.pods, node_rows, node_rows.c.node == _pod.node)


def list_pods(connection: Connection, question: PodsQuestion, _: datetime) -> Json:
    conditions = _conditions(connection, question)
    order: list[ColumnElement[Any]] = [_pod.name, _pod.node, _pod.uid]
    if question.show == "not-ready":
        order = [_pod.stale, _pod.received_at.desc(), *order]
    elif question.node is not None or question.workload is not None:
        order = [NOT_READY.desc(), *order]
    # Only keys are sorted and skipped: the rest of a row is a hundred times their size.
    keys = select(_pod.node, _pod.uid).where(*conditions).order_by(*order)
    page = connection.execute(keys.limit(question.limit).offset(question.offset)).all()
    total = question.offset + len(page)
    if len(page) == question.limit or (question.offset and not page):
        count = select(func.count()).select_from(views.pods).where(*conditions)
        total = connection.execute(count).scalar_one()
    return question.page(_list_items(connection, [(node, uid) for node, uid in page]), total)


def _list_items(connection: Connection, keys: list[tuple[str, str]]) -> list[Json]:
    if not keys:
        return []
    images = defaultdict(list)
    theirs = or_(*(and_(_container.node == node, _container.uid == uid) for node, uid in keys))
    query = select(_container.node, _container.uid, _container.image).where(theirs, _container.kind == "app")
    for node, uid, image in connection.execute(query):
        images[node, uid].append(image)
    rows = connection.execute(
        _WITH_NODE.where(or_(*(and_(_pod.node == node, _pod.uid == uid) for node, uid in keys)))
    )
    pods = {(row.node, row.uid): _described(row) for row in rows}
    return [
        {name: value for name, value in pods[key].items() if name not in _LEFT_OUT_OF_LISTS}
        | {"images": images[key]}
        for key in keys
        if key in pods  # Postgres may have committed a removal between two of these queries.
    ]


class PodQuestion(Question):
    node: Words
    uid: Words


def show_pod(connection: Connection, question: PodQuestion, _: datetime) -> Json:
    row = connection.execute(_WITH_NODE.where(_pod.node == question.node, _pod.uid == question.uid)).first()
    if row is None:
        raise NotFound(f"{question.node} has no live pod with the UID {question.uid}. Try its history.")
    containers = select(views.containers).where(_container.node == row.node, _container.uid == row.uid)
    return _described(row) | {"containers": [each._asdict() for each in connection.execute(containers)]}
