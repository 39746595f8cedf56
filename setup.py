import re
from pathlib import Path

from setuptools import find_packages, setup

PROJECT_DIRECTORY = Path(__file__).parent

SERVE_REQUIREMENTS = ["fastapi", "python-multipart", "uvicorn"]
# Detectron2 is also required, but it has no official wheel: see docs/installation.md.
TRAIN_REQUIREMENTS = [
    *SERVE_REQUIREMENTS,
    "faker",
    "matplotlib",
    "onnx",
    "onnxscript",
    "reportlab",
    "timm>=1",
    "torch>=2.9,<2.16",  # 2.16 has no torch.jit.script, which Detectron2 needs on import
    "transformers>=5",
]
DEV_REQUIREMENTS = [
    *TRAIN_REQUIREMENTS,
    "httpx",
    "hypothesis",
    "import-linter",
    "mypy",
    "psutil",
    "pytest",
    "pytest-xdist",
    "ruff",
]


def read_version() -> str:
    """Return `__version__` without importing the package."""
    source = (PROJECT_DIRECTORY / "vibertgrid_d2" / "__init__.py").read_text(encoding="utf-8")
    return re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)[0]


setup(
    name="vibertgrid_d2",
    version=read_version(),
    description="Extract fields from invoices and receipts: ViBERTgrid as a Detectron2 plugin",
    long_description=(PROJECT_DIRECTORY / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.13",  # conda-forge has no Detectron2 build for a later Python
    packages=[*find_packages(include=["vibertgrid_d2*"]), "vibertgrid_d2.configs"],
    package_dir={"vibertgrid_d2.configs": "configs"},
    package_data={
        "vibertgrid_d2": ["py.typed", "data/synth/languages/*.yaml", "ocr/word_splitter/heads/*.json"],
        "vibertgrid_d2.configs": ["*.yaml"],
    },
    # Enough to run an exported model, and to check and evaluate datasets.
    install_requires=[
        "babel",
        "backports.zstd; python_version < '3.14'",
        "beautifulsoup4>=4.13",
        "defusedxml",
        "filelock",
        "font-roboto",
        "fvcore",
        "numpy",
        "onnxruntime",
        "opencv-python-headless",
        "pi-heif",
        "pillow>=11.3",
        "platformdirs",
        "protobuf",
        "pycocotools",
        "pypdfium2>=5",
        "pyyaml",
        "rapidfuzz",
        "rapidocr>=3.10,<4",
        "tabulate",
        "tokenizers>=0.22,<1",  # 1.0 has another API, and transformers requires an earlier version
        "tqdm",
    ],
    extras_require={
        "serve": SERVE_REQUIREMENTS,
        "train": TRAIN_REQUIREMENTS,
        "export": TRAIN_REQUIREMENTS,  # exporting loads the trained model
        "dev": DEV_REQUIREMENTS,
    },
    entry_points={"console_scripts": ["vibertgrid = vibertgrid_d2.cli:main"]},
)
