"""A batch's keys as JSON, so that they come back with their type. Those of other types are saved as their text."""

import datetime
import decimal
import uuid
import zoneinfo
from typing import Any

import numpy as np

# Kinds that their text gives back.
_READERS: dict[str, Any] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "datetime64": np.datetime64,
}


def key_as_json(key: Any) -> Any:
    kind = type(key).__name__
    if isinstance(key, np.number | np.bool_ | np.str_) and kind != "timedelta64":
        key = key.item()
    if type(key) in (bool, int, float, str):
        return key
    if isinstance(key, tuple):
        return {"tuple": [key_as_json(part) for part in key]}
    if isinstance(key, datetime.datetime):
        return {"Timestamp" if kind == "Timestamp" else "datetime": [key.isoformat(), getattr(key.tzinfo, "key", None)]}
    if kind == "Timedelta":
        return {kind: key.isoformat()}
    if isinstance(key, datetime.timedelta):
        return {"timedelta": [key.days, key.seconds, key.microseconds]}
    if kind == "Period":
        return {kind: [key.ordinal, key.freqstr]}
    if kind == "Interval":
        return {kind: [key_as_json(key.left), key_as_json(key.right), key.closed]}
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    return {kind: str(key)} if kind in _READERS else str(key)


def key_from_json(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((kind, content),) = saved.items()
    if kind in _READERS:
        return _READERS[kind](content)
    if kind == "tuple":
        return tuple(map(key_from_json, content))
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "timedelta":
        return datetime.timedelta(*content)
    if kind == "datetime":
        return _in_zone(datetime.datetime.fromisoformat(content[0]), content[1])
    return _pandas_key(kind, content)


def _in_zone(moment: datetime.datetime, zone: str | None) -> datetime.datetime:
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _pandas_key(kind: str, content: Any) -> Any:
    import pandas as pd

    if kind == "Timestamp":
        return _in_zone(pd.Timestamp(content[0]), content[1])
    if kind == "Period":
        return pd.Period(ordinal=content[0], freq=content[1])
    if kind == "Interval":
        return pd.Interval(key_from_json(content[0]), key_from_json(content[1]), content[2])
    return pd.Timedelta(content)
