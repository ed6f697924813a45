"""Show msgspec a `ModelUnion` wherever an annotation has a union with a pydantic model.

msgspec has no hook for annotations. It reads them from each class when a decoder is built, so they are
replaced for that moment. The class keeps the annotations that its author wrote.
"""

import inspect
import threading
import types
import typing
from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from msgspec import Struct, UnsetType

from colony.model_unions import ModelUnion, is_alias, is_model, is_union, members_of

T = TypeVar("T")

_ABSENT = type(None), UnsetType
_lock = threading.RLock()


def with_model_unions(wanted: Any, use: Callable[[Any], T]) -> T:
    """Call `use`, which gives a type to msgspec, with the type to give in place of `wanted`."""
    try:
        hash(wanted)
    except TypeError:
        plan = _AnnotationPlan(wanted)
    else:
        plan = _plan_of(wanted)
    if not plan.annotations:
        return use(plan.root)
    with _lock:
        written = {cls: cls.__annotations__ for cls in plan.annotations}
        try:
            for cls, replaced in plan.annotations.items():
                cls.__annotations__ = written[cls] | replaced
            return use(plan.root)
        finally:
            for cls, annotations in written.items():
                cls.__annotations__ = annotations


class _AnnotationPlan:
    def __init__(self, wanted: Any) -> None:
        self.annotations: dict[type, dict[str, Any]] = {}
        """For each class, the fields whose annotation is replaced."""
        self._seen: set[Any] = set()
        with _lock:
            self.root = self._replaced(wanted)

    def _replaced(self, annotation: Any) -> Any:
        """Return the annotation with its model unions replaced, or the same object if it has none."""
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (Literal, ClassVar):
            return annotation
        members = list(members_of(annotation)) if _may_be_union(annotation) else []
        present = [x for at, x in enumerate(members) if x not in _ABSENT and x not in members[:at]]
        if len(present) > 1 and any(map(is_model, present)):
            for_pydantic = reduce(or_, present) if UnsetType in members else annotation
            return reduce(or_, [x for x in members if x in _ABSENT], ModelUnion(for_pydantic, present))
        if is_alias(annotation) and annotation not in self._seen:
            self._seen.add(annotation)
            value = self._replaced(annotation.__value__)
            self._seen.remove(annotation)
            return annotation if value is annotation.__value__ else value
        if isinstance(cls := origin or annotation, type) and _has_fields(cls):
            for base in cls.__mro__:
                self._visit(base)
        inner = tuple(map(self._replaced, arguments[:1] if origin is Annotated else arguments))
        if all(new is old for new, old in zip(inner, arguments, strict=False)):
            return annotation
        if is_union(annotation):
            return reduce(or_, inner)
        if isinstance(annotation, types.GenericAlias):
            return types.GenericAlias(origin, inner)
        return annotation.copy_with(inner)

    def _visit(self, cls: type) -> None:
        if cls in self._seen:
            return
        self._seen.add(cls)
        try:
            own = inspect.get_annotations(cls)
            hints = typing.get_type_hints(cls, include_extras=True) if own else {}
        except (NameError, TypeError):  # msgspec reports it, if a field depends on it.
            return
        for name in own:
            if (replaced := self._replaced(hints[name])) is not hints[name]:
                self.annotations.setdefault(cls, {})[name] = replaced


_plan_of: Callable[[Any], _AnnotationPlan] = cache(_AnnotationPlan)


def _may_be_union(annotation: Any) -> bool:
    return is_union(annotation) or typing.get_origin(annotation) is Annotated


def _has_fields(cls: type) -> bool:
    marks = "__dataclass_fields__", "__attrs_attrs__", "__total__", "_field_defaults"
    return issubclass(cls, Struct) or any(hasattr(cls, mark) for mark in marks)
