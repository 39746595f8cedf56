"""Install the packages of a conda environment file into a directory, on a machine without conda."""

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def create_environment(environment_file: Path, prefix: Path) -> None:
    """Resolve the dependencies of an environment file and install them.

    Args:
        environment_file: A conda `environment.yml` with `channels` and `dependencies`.
        prefix: The installation directory.
    """
    environment = yaml.safe_load(environment_file.read_text(encoding="utf-8"))
    package_records = await rattler.solve(
        environment["channels"], environment["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(package_records, target_prefix=prefix.resolve())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_file", type=Path, help="path of environment.yml")
    parser.add_argument("prefix", type=Path, help="installation directory")
    args = parser.parse_args()
    asyncio.run(create_environment(args.environment_file, args.prefix))
