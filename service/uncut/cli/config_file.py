"""Reads the YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from uncut.errors import UsageError


def read_config_file(path: Path) -> dict[str, Any]:
    """Scalars stay text, so `off` is not false and a value means what it does as an option."""
    try:
        loader = yaml.BaseLoader(path.read_bytes())
        root = loader.get_single_node()
        if root is None or (isinstance(root, yaml.ScalarNode) and not root.value):
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise UsageError(f"{path} must hold lines of the form `setting: value`")
        settings: dict[str, Any] = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:  # its full text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path} is not valid YAML: {error.problem} on line {line}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path} is not YAML in UTF-8 or UTF-16") from None
    seen = set()
    for key, _ in root.value:
        if (name := key.value.replace("_", "-")) in seen:
            raise UsageError(f"{path}: {name} is set again on line {key.start_mark.line + 1}")
        seen.add(name)
    return settings
