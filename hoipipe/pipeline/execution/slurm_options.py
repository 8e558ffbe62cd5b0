"""The file of `--slurm`: arguments for dask-jobqueue's `SLURMCluster`, in TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hoipipe.errors import reading

GPU_DIRECTIVE = re.compile(r"(^|\s)(--gres[=\s]\S*gpu|--gpus|-G)")


def read_slurm_options(config: Path) -> dict[str, Any]:
    """Read the TOML file of `--slurm`."""
    with reading(config, "SLURM options in TOML"):
        return tomllib.loads(config.read_text("utf-8-sig"))


def asks_for_gpu(options: dict[str, Any]) -> bool:
    """Return whether the options' `job_extra_directives` request a GPU."""
    directives = options.get("job_extra_directives", [])
    return any(GPU_DIRECTIVE.search(str(directive)) for directive in directives)
