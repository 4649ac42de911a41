"""Field names in any letter case, as Go's JSON decoder takes them."""

from collections.abc import Container
from functools import cache
from typing import Any

from msgspec import inspect

from keyhaul.errors import KeyPath
from keyhaul.model import Mask


def respelled(written: Any, shape: type, but_for: Container[str] = ()) -> Any:
    """With the names that the Struct has. The keys of a map, and unknown fields, stay as they are.

    Where two spellings meet, the later one in byte order wins, as it does once YAML has become JSON.
    """
    return _respelled(written, _type_of(shape), but_for)


def respelled_mask(mask: Mask, shape: type) -> Mask:
    """For what `respelled` gives. A field is secret if it is in any of its spellings."""
    if not mask:
        return mask
    kind = _type_of(shape)
    return Mask(*(frozenset(_path(each, kind) for each in paths) for paths in (mask.values, mask.keys)))


@cache
def _type_of(shape: type) -> inspect.Type:
    return inspect.type_info(shape)


@cache
def _fields_of(shape: type) -> dict[str, inspect.Field]:
    kind = _type_of(shape)
    assert isinstance(kind, inspect.StructType)
    return {each.encode_name.lower(): each for each in kind.fields}


def _bare(kind: inspect.Type) -> inspect.Type:
    """Without its `| None`."""
    if isinstance(kind, inspect.UnionType):
        return next(each for each in kind.types if not isinstance(each, inspect.NoneType))
    return kind


def _respelled(value: Any, kind: inspect.Type, but_for: Container[str] = ()) -> Any:
    kind = _bare(kind)
    if isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        return [_respelled(each, kind.item_type) for each in value]
    if isinstance(kind, inspect.DictType) and isinstance(value, dict):
        return {key: _respelled(each, kind.value_type) for key, each in value.items()}
    if not (isinstance(kind, inspect.StructType) and isinstance(value, dict)):
        return value
    fields, found = _fields_of(kind.cls), dict[Any, Any]()
    has_twins = len({str(key).lower() for key in value}) < len(value)
    for key in sorted(value, key=str) if has_twins else value:
        field = fields.get(str(key).lower())
        if field is None or field.encode_name in but_for:
            found[key] = value[key]
        else:
            name = field.encode_name
            found[name] = _over(found.get(name), _respelled(value[key], field.type), field.type)
    return found


def _over(earlier: Any, later: Any, kind: inspect.Type) -> Any:
    """Go decodes into what is there: a struct or a map of strings gains fields, and all else is replaced."""
    kind = _bare(kind)
    if isinstance(earlier, dict) and isinstance(later, dict):
        if isinstance(kind, inspect.StructType):
            kinds = {each.encode_name: each.type for each in kind.fields}
            return earlier | {
                key: _over(earlier.get(key), each, kinds.get(key, inspect.AnyType()))
                for key, each in later.items()
            }
        if isinstance(kind, inspect.DictType) and isinstance(kind.value_type, inspect.StrType):
            return earlier | later
    return earlier if later is None else later


def _path(path: KeyPath, kind: inspect.Type) -> KeyPath:
    kind = _bare(kind)
    if path and isinstance(kind, inspect.CollectionType):
        return (path[0], *_path(path[1:], kind.item_type))
    if path and isinstance(kind, inspect.StructType):
        field = _fields_of(kind.cls).get(str(path[0]).lower())
        return (field.encode_name, *_path(path[1:], field.type)) if field else path
    return path
