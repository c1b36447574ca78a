"""Reads YAML files such as studies, and says in the user's terms what is wrong with one."""

import os
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from concord_contracts.errors import InputError, suggest
from concord_contracts.params import InputFile
from concord_registry.cohorts.description import locate
from concord_registry.cohorts.tables import read_table

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `007` and `1:30` as the text that was written, and refuses a repeated key."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false|True|False|TRUE|FALSE",
    "int": r"0|-?[1-9][0-9]*",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a mapping, and expand each `${VAR}` in its text."""
    try:
        with path.open("rb") as stream:
            document = yaml.load(stream, _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise InputError(
            f"{path.name} is not valid YAML: {problem}.", "Correct that line."
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{path.name} holds no keys.", "Write it as `key: value` lines.")
    return {key: _expanded(value) for key, value in document.items()}


def _expanded(value: object) -> object:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise InputError(
            f"The environment variable {match[1]} is not set.", "Set it, and try again."
        )
    return os.environ[match[1]]


def parse(
    model: type[Model], document: Mapping[str, Any], what: str, folder: Path = Path()
) -> Model:
    """Validate a document whose paths are relative to `folder`."""
    context = {"folder": folder, "locate": lambda path: InputFile(locate(path, folder), read_table)}
    try:
        return model.model_validate(document, context=context)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, so it is named first.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        causes, remedies = zip(*(_explain(model, fault) for fault in faults[:5]), strict=True)
        raise InputError(f"In {what}, {'; '.join(causes)}.", remedies[0]) from None


def _explain(model: type[BaseModel], fault: ErrorDetails) -> tuple[str, str]:
    place = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return f"`{place}` is not a known key", suggest(str(fault["loc"][-1]), _keys(model, fault))
    if fault["type"] == "missing":
        return f"`{place}` is missing", "Add it."
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        message = "expected `key: value` pairs"
    return f"`{place}`: {message}" if place else message, "Correct it, and try again."


def _keys(model: type[BaseModel], fault: ErrorDetails) -> list[str]:
    """The keys that are allowed where an unknown one was found."""
    for part in fault["loc"][:-1]:
        if (field := model.model_fields.get(str(part))) is not None:
            model = next(_models(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
