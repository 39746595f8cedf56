"""Generate invoices, train a model on them, and extract the fields of an unseen invoice from its image."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from vibertgrid_d2 import cli
from vibertgrid_d2.ocr.pages import read_rasters

OUTPUT_DIRECTORY = Path("output/demo")
MODEL_DIRECTORY = OUTPUT_DIRECTORY / "model"
DATASET_DIRECTORY = OUTPUT_DIRECTORY / "invoices"
IMAGE_PATH = OUTPUT_DIRECTORY / "unseen.tif"
PREDICTIONS_PATH = OUTPUT_DIRECTORY / "unseen.jsonl"
TRAINING_SEED = 1
UNSEEN_SEED = 2


def run_command(*arguments: object) -> None:
    """Print and run a `vibertgrid` command, and exit if it fails.

    Args:
        *arguments: The subcommand and its arguments, which are converted to strings.
    """
    print("\n$ vibertgrid", *arguments, flush=True)
    exit_status = cli.main([str(argument) for argument in arguments])
    if exit_status != 0:
        sys.exit(exit_status)


def train_model() -> None:
    """Generate the training dataset and train on it, unless a trained model exists."""
    if (MODEL_DIRECTORY / "model_final.pth").exists():
        print(f"Reusing the model in {MODEL_DIRECTORY}")
        return
    run_command("synth", DATASET_DIRECTORY, "--count", 1000, "--seed", TRAINING_SEED)
    overrides = ["DATASETS.TRAIN", DATASET_DIRECTORY, "OUTPUT_DIR", MODEL_DIRECTORY]
    run_command("train", "--config-file", "configs/demo.yaml", "--resume", *overrides)


def write_unseen_invoice(image_path: Path) -> dict[str, Any]:
    """Generate an invoice as an image without a words file, so that extraction has to run OCR.

    Args:
        image_path: Path of the TIFF file to write.

    Returns:
        The ground-truth value of each field.
    """
    with tempfile.TemporaryDirectory() as directory:
        run_command("synth", directory, "--count", 1, "--seed", UNSEEN_SEED)
        document_path = next(path for path in Path(directory).iterdir() if path.suffix not in (".csv", ".json"))
        images = [Image.fromarray(raster.image) for raster in read_rasters(document_path)]
        images[0].save(image_path, save_all=True, append_images=images[1:], compression="tiff_lzw")
        record_path = document_path.with_suffix(".json")
        return json.loads(record_path.read_bytes(), parse_float=str)


def print_comparison(predicted_fields: dict[str, Any], ground_truth: dict[str, Any]) -> None:
    """Print the predicted and the expected value of each field that has either.

    Args:
        predicted_fields: The `fields` object of the `extract` output.
        ground_truth: The expected value of each field; None if the field is not printed.
    """
    print()
    for name, expected_value in ground_truth.items():
        if name in predicted_fields:
            predicted_value = predicted_fields[name]["value"] or predicted_fields[name]["text"]
        elif expected_value is not None:
            predicted_value = "(not found)"
        else:
            continue
        print(f"{name:16} {predicted_value:50.50} expected: {expected_value}")


def main() -> None:
    """Run the demo."""
    train_model()
    ground_truth = write_unseen_invoice(IMAGE_PATH)
    run_command(
        "extract", MODEL_DIRECTORY, IMAGE_PATH, "--draw", OUTPUT_DIRECTORY, "-o", PREDICTIONS_PATH, "--overwrite"
    )
    prediction = json.loads(PREDICTIONS_PATH.read_bytes())
    print_comparison(prediction["fields"], ground_truth)
    print(f"\nThe visualization is {IMAGE_PATH}.drawn-1.png. To extract fields from your own files, run:\n")
    print(f"  .conda/bin/vibertgrid extract {MODEL_DIRECTORY} YOUR_FILES --draw visualizations\n")


if __name__ == "__main__":
    main()
