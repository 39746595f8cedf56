"""Install the wheel into a fresh environment, and check that it is small, has no torch, and runs an exported model.

Run this with the Python version in .python-version. It needs only the standard library.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
FIXTURES = PROJECT_DIRECTORY / "tests" / "fixtures" / "format_1"
MAX_ENVIRONMENT_BYTES = 600 * 10**6
EXCLUDED_PACKAGES = {"torch", "torchvision", "detectron2", "transformers", "timm"}


def require(condition: bool, message: str) -> None:
    """Exit with `message` unless `condition` holds."""
    if not condition:
        sys.exit(f"light install: {message}")


def run_program(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Run the command line `arguments` in the fixture directory, where the checkout is not importable."""
    return subprocess.run(arguments, cwd=FIXTURES, capture_output=True, text=True)


def get_output(*arguments: str | Path) -> str:
    """Return the standard output of the command line `arguments`, which must succeed."""
    result = run_program(*arguments)
    require(result.returncode == 0, f"{' '.join(map(str, arguments))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def install_wheel(work_directory: Path) -> Path:
    """Build the wheel in `work_directory`, install it with the serve extra, and return the environment's path."""
    # A copy keeps stale files in the checkout's build directory out of the wheel.
    source_directory = work_directory / "source"
    for name in ("vibertgrid_d2", "configs"):
        shutil.copytree(PROJECT_DIRECTORY / name, source_directory / name)
    for name in ("README.md", "pyproject.toml", "setup.py"):
        shutil.copy(PROJECT_DIRECTORY / name, source_directory)
    environment = work_directory / "environment"
    venv.create(environment, with_pip=True, symlinks=True)
    pip = environment / "bin" / "pip"
    get_output(pip, "wheel", "--no-deps", "--wheel-dir", work_directory, source_directory)
    (wheel,) = work_directory.glob("*.whl")
    get_output(pip, "install", f"{wheel}[serve]")
    return environment


def check_contents(environment: Path) -> None:
    """Check the size and the packages of `environment`."""
    packages = json.loads(get_output(environment / "bin" / "pip", "list", "--format", "json"))
    unexpected_packages = EXCLUDED_PACKAGES & {package["name"].lower() for package in packages}
    require(not unexpected_packages, f"the environment contains {sorted(unexpected_packages)}")
    byte_count = sum(path.lstat().st_size for path in environment.rglob("*"))
    print(f"light install: {len(packages)} packages, {byte_count / 10**6:.0f} MB")
    require(byte_count < MAX_ENVIRONMENT_BYTES, f"{byte_count:,} bytes exceed the limit of {MAX_ENVIRONMENT_BYTES:,}")


def parse_values(json_lines: str) -> dict[str, dict[str, str]]:
    """Return the field values by file from `json_lines`, the output of `extract`."""
    results = [json.loads(line) for line in json_lines.splitlines()]
    return {result["file"]: {name: field["value"] for name, field in result["fields"].items()} for result in results}


def check_commands(environment: Path, work_directory: Path) -> None:
    """Check that the light commands work in `environment`, and that the others name the missing extra.

    Args:
        environment: The virtual environment.
        work_directory: The directory for outputs.
    """
    command = environment / "bin" / "vibertgrid"
    print("light install:", get_output(command, "--version").strip(), "on Python", sys.version.split()[0])
    actual = parse_values(get_output(command, "extract", "exported", "documents"))
    expected = parse_values((FIXTURES / "predictions.jsonl").read_text(encoding="utf-8"))
    require(actual == expected, f"extract gave {actual}, expected {expected}")
    get_output(command, "check", "generated", "--config-file", "invoice.yaml", "--draw", work_directory / "images")
    get_output(environment / "bin" / "python", "-c", "import vibertgrid_d2.inference.server")

    for arguments in (
        ["train", "--config-file", "invoice.yaml"],
        ["extract", "model", "documents"],
        ["export", "model", str(work_directory / "export")],
        ["evaluate", "exported", "generated", "--plot", str(work_directory / "plot.png")],
        ["synth", str(work_directory / "invoices")],
        ["split-words", "documents/scan.png"],
    ):
        result = run_program(command, *arguments)
        names_extra = 'pip install ".[train]"' in result.stderr and "Traceback" not in result.stderr
        require(result.returncode == 1 and names_extra, f"{arguments[0]} must name the train extra:\n{result.stderr}")


def main() -> None:
    """Run all checks in a temporary directory."""
    expected_version = (PROJECT_DIRECTORY / ".python-version").read_text(encoding="utf-8").strip()
    actual_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    require(actual_version == expected_version, f"expected Python {expected_version}, got {actual_version}")
    with tempfile.TemporaryDirectory() as directory:
        environment = install_wheel(Path(directory))
        check_contents(environment)
        check_commands(environment, Path(directory))
    print("light install: passed")


if __name__ == "__main__":
    main()
