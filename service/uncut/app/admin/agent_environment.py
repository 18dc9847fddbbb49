"""What `uncut doctor` can see of an agent from where it is run."""

import os
from importlib.metadata import distributions
from pathlib import Path

from uncut.app.admin.findings import Finding
from uncut.app.admin.sdk_checks import check_sdk_settings


def check_agent_environment() -> list[Finding]:
    return check_sdk_settings(os.environ, _python_packages() | _node_packages(), _codex_config())


def _python_packages() -> set[str]:
    names = (package.name or "" for package in distributions())
    return {name.lower().replace("_", "-") for name in names}


def _node_packages() -> set[str]:
    modules = Path("node_modules")
    return {path.relative_to(modules).as_posix() for path in modules.glob("@opentelemetry/*")}


def _codex_config() -> str:
    folder = os.environ.get("CODEX_HOME") or Path(os.environ.get("HOME", "/"), ".codex")
    try:
        return Path(folder, "config.toml").read_text("utf-8", errors="replace")
    except OSError:
        return ""
