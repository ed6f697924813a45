"""Analysing a type annotation: whether its values can be stored, and which checks they need."""

from pathlib import PurePath

from msgspec import Struct, inspect

from colony.model_unions import ModelUnion, is_model
from colony.values.parts import Unstorable, is_secret, secret

RECORDS = inspect.StructType, inspect.DataclassType, inspect.TypedDictType, inspect.NamedTupleType

_SCALARS = (
    inspect.NoneType,
    inspect.BoolType,
    inspect.IntType,
    inspect.FloatType,
    inspect.StrType,
    inspect.BytesType,
    inspect.ByteArrayType,
    inspect.LiteralType,
    inspect.EnumType,
    inspect.DateType,
    inspect.TimeDeltaType,
    inspect.UUIDType,
    inspect.DecimalType,
)
_CONTAINERS = inspect.CollectionType, inspect.TupleType, inspect.DictType, inspect.UnionType, inspect.Metadata


def children(node: inspect.Type) -> tuple[inspect.Type, ...]:
    match node:
        case inspect.Metadata():
            return (node.type,)
        case inspect.UnionType():
            return node.types
        case inspect.CollectionType():
            return (node.item_type,)
        case inspect.TupleType():
            return node.item_types
        case inspect.DictType():
            return node.key_type, node.value_type
    return tuple(each.type for each in node.fields) if isinstance(node, RECORDS) else ()


def below(node: inspect.Type) -> list[inspect.Type]:
    """Return every type inside `node`. A recursive type is inside itself."""
    found: dict[int, inspect.Type] = {}
    todo = list(children(node))
    while todo:
        if id(each := todo.pop()) not in found:
            found[id(each)] = each
            todo += children(each)
    return list(found.values())


def is_untyped(node: inspect.Type) -> bool:
    return isinstance(node, inspect.AnyType) or (isinstance(node, inspect.CustomType) and node.cls is object)


def holds_model(node: inspect.Type) -> bool:
    return isinstance(node, inspect.CustomType) and (is_model(node.cls) or isinstance(node.cls, ModelUnion))


def model_union(node: inspect.Type) -> ModelUnion | None:
    return node.cls if isinstance(node, inspect.CustomType) and isinstance(node.cls, ModelUnion) else None


def loses_nothing(root: inspect.Type) -> bool:
    """Whether every value of exactly this type survives encoding and decoding unchanged."""
    if isinstance(root, inspect.StructType):
        if hasattr(root.cls, "__post_init__") or root.cls.__struct_config__.dict:
            return False
    elif not isinstance(root, _SCALARS + _CONTAINERS):
        return False
    return all(isinstance(each, _SCALARS + _CONTAINERS) for each in below(root))


def equality_suffices(root: inspect.Type) -> bool:
    """Whether `==` looks at all that the values hold, apart from what `rewrite` visits."""
    return not any(map(_hides_from_equality, (root, *below(root))))


def _hides_from_equality(node: inspect.Type) -> bool:
    if isinstance(node, inspect.StructType):
        cls = getattr(node.cls, "__origin__", node.cls)
        return cls.__eq__ is not Struct.__eq__ or cls.__struct_config__.dict
    # A dataclass can leave fields out of `==`, and take attributes that are not fields.
    return isinstance(node, inspect.DataclassType) or holds_model(node)


def check_storable(node: inspect.Type, outer: tuple[int, ...] = ()) -> None:
    """Raise `Unstorable` if no value of this type can be stored. An empty list or a None always can."""
    if isinstance(node, inspect.Metadata):
        check_storable(node.type, outer)
    elif isinstance(node, inspect.CustomType):
        if is_secret(node.cls):
            raise secret()
        if not (node.cls is object or holds_model(node) or issubclass(node.cls, PurePath)):
            advice = "a dict" if issubclass(node.cls, dict) else "a type that msgspec or pydantic encodes"
            raise Unstorable(f"a {node.cls.__name__} cannot be read back; declare {advice}")
    elif isinstance(node, inspect.StructType | inspect.DataclassType) and id(node) not in outer:
        for field in node.fields:
            try:
                check_storable(field.type, (*outer, id(node)))
            except Unstorable as fault:
                raise fault.within(f".{field.name}") from None
