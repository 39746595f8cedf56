"""The models, baselines and input pages that all benchmarks use."""

import random
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from detectron2.modeling import build_model
from reportlab.pdfgen.canvas import Canvas

from benchmarks.baselines import LayoutLMBaseline, encode_windows
from benchmarks.timing import measure_median_latency
from vibertgrid_d2 import Extractor
from vibertgrid_d2.checkpoint.checkpointer import Checkpointer
from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.config.loading import apply_settings, find_config, get_default_config, read_config
from vibertgrid_d2.data.catalog import list_dataset
from vibertgrid_d2.data.synth.writer import write_invoices
from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.inference.onnx_export import export_model
from vibertgrid_d2.inference.quantization import write_int8_graphs
from vibertgrid_d2.io.formats import read_words_file
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.structures import Page
from vibertgrid_d2.utils.torch_utils import resolve_dtype

Row = dict[str, Any]  # one row of a result table, by column name

CONFIG_FILES = {"paper": "sroie.yaml", "small": "sroie_small.yaml"}
RANDOM_WEIGHT_SETTINGS = {"VIBERTGRID.TEXT.PRETRAINED": False, "VIBERTGRID.CNN.PRETRAINED": False}

_GENERATED_INVOICE_COUNT = 400
_MATMUL_REPEAT_COUNT = 7
_DENSE_PAGE_TEXT = (
    "Invoice total net amount delivery order customer steel bolts 12 4711 19% 1,234.56 2021-03-04 EUR per"
)
_DENSE_LINES_PER_PAGE = 60
_DENSE_WORDS_PER_LINE = 14


class BenchmarkContext:
    """The state that the benchmarks have in common. Models and pages are loaded on first use.

    Attributes:
        device: The device of all models.
        fastest_dtype: The fastest dtype that `device` supports natively.
        baseline_dtypes: The dtypes in which LayoutLM is timed: float32, and `fastest_dtype` if it differs.
        dataset_dicts: The documents of the dataset that have a words file.
        sampled_dicts: A reproducible random sample of `dataset_dicts`.
        model_directories: The model directory for each name in `CONFIG_FILES`.
    """

    def __init__(
        self,
        temporary_directory: Path,
        dataset_name: str | None,
        pdf_directory: Path | None,
        small_model_directory: Path | None,
        reference_checkout: Path | None,
        sample_size: int,
        bulk_size: int,
        settings: dict[str, Any],
    ) -> None:
        """List the dataset and create the model directories.

        Args:
            temporary_directory: The directory for generated documents, models and outputs.
            dataset_name: A dataset with words files and records. If None, invoices are generated.
            pdf_directory: A directory of text PDFs. If None, the generated ones are used.
            small_model_directory: A trained small model. If None, one with random weights is created.
            reference_checkout: Another version of this project, whose commands are timed too.
            sample_size: The number of pages from which a median latency is computed.
            bulk_size: The number of documents in a batch extraction.
            settings: Config overrides for both models.
        """
        self.temporary_directory = temporary_directory
        self.pdf_directory = pdf_directory
        self.reference_checkout = reference_checkout
        self.bulk_size = bulk_size
        self.settings = settings
        self.device = torch.device(apply_settings(get_default_config(), settings).MODEL.DEVICE)
        # Emulated bfloat16 is several times slower than float32, so it is not a baseline on such a CPU.
        self.fastest_dtype = resolve_dtype("auto", self.device)
        self.baseline_dtypes = [torch.float32]
        if self.fastest_dtype != torch.float32:
            self.baseline_dtypes.append(self.fastest_dtype)

        self.dataset_name = dataset_name or str(self.generated_directory)
        listing = list_dataset(self.dataset_name)
        self.dataset_dicts = [dataset_dict for dataset_dict in listing.dataset_dicts if "words_file" in dataset_dict]
        self.sampled_dicts = random.Random(0).sample(self.dataset_dicts, min(sample_size, len(self.dataset_dicts)))
        self.model_directories = {
            "paper": self._save_untrained_model("paper"),
            "small": small_model_directory or self._save_untrained_model("small"),
        }

    def describe_environment(self) -> str:
        """Return one line with the hardware, its matrix multiplication throughput and the median page's word count."""
        throughputs = ", ".join(f"{gflops:,.0f} in {dtype}" for dtype, gflops in self.matmul_throughputs.items())
        if self.device.type == "cuda":
            hardware = torch.cuda.get_device_name()
        else:
            hardware = f"{torch.get_num_threads()} CPU threads"
        median_word_count = median(len(page.words) for page in self.pages)
        return (
            f"{hardware}, torch {torch.__version__}; matmul GFLOP/s: {throughputs}; "
            f"median {median_word_count:g} words per page"
        )

    @cached_property
    def matmul_throughputs(self) -> dict[torch.dtype, float]:
        """The GFLOP/s of a square matrix multiplication in each baseline dtype."""
        size = 8192 if self.device.type == "cuda" else 2048
        gflop_count = 2 * size**3 / 1e9
        throughputs = {}
        for dtype in self.baseline_dtypes:
            matrix = torch.randn(size, size, dtype=dtype, device=self.device)
            calls = [partial(torch.matmul, matrix, matrix)] * _MATMUL_REPEAT_COUNT
            throughputs[dtype] = 1000 * gflop_count / measure_median_latency(calls, self.device)
        return throughputs

    @cached_property
    def extractors(self) -> dict[str, Extractor]:
        """An extractor for each name in `CONFIG_FILES`."""
        return {name: Extractor(directory, self.settings) for name, directory in self.model_directories.items()}

    @cached_property
    def exported_directory(self) -> Path:
        """The ONNX export of the small model."""
        directory = self.temporary_directory / "exported"
        export_model(ModelDirectory(self.model_directories["small"]), directory, {})
        return directory

    @cached_property
    def int8_directory(self) -> Path:
        """The int8 export of the small model. Its fields are not checked, because random weights produce none."""
        directory = shutil.copytree(self.exported_directory, self.temporary_directory / "int8")
        jobs = [Job(Path(sample["file_name"]), Path(sample["words_file"])) for sample in self.sampled_dicts]
        write_int8_graphs(ModelDirectory(self.exported_directory), ModelDirectory(directory), jobs)
        return directory

    @cached_property
    def generated_directory(self) -> Path:
        """A dataset of generated invoices: text PDFs and scans, each with a words file."""
        directory = self.temporary_directory / "generated"
        for _ in write_invoices(directory, _GENERATED_INVOICE_COUNT, seed=0):
            pass
        return directory

    @cached_property
    def pdf_paths(self) -> list[Path]:
        """The text PDFs of `pdf_directory`, or else the generated ones."""
        return sorted((self.pdf_directory or self.generated_directory).rglob("*.pdf"))

    @cached_property
    def pages(self) -> list[Page]:
        """The first page of each sampled document."""
        ocr_pipeline = self.extractors["small"].model.ocr_pipeline
        pages = []
        for dataset_dict in self.sampled_dicts:
            words = read_words_file(Path(dataset_dict["words_file"]))
            pages.append(next(read_pages(Path(dataset_dict["file_name"]), words, ocr_pipeline)))
        return pages

    @cached_property
    def dense_page(self) -> Page:
        """One page from `write_dense_pdf`."""
        ocr_pipeline = self.extractors["small"].model.ocr_pipeline
        return next(read_pages(self.write_dense_pdf(page_count=1), {}, ocr_pipeline))

    def write_dense_pdf(self, page_count: int) -> Path:
        """Write a PDF of A4 pages that are filled with text, and return its path.

        Args:
            page_count: The number of pages.
        """
        path = self.temporary_directory / f"dense-{page_count}.pdf"
        vocabulary = _DENSE_PAGE_TEXT.split()
        rng = random.Random(0)
        canvas = Canvas(str(path))
        for _ in range(page_count):
            canvas.setFont("Helvetica", 9)
            for line_index in range(_DENSE_LINES_PER_PAGE):
                line = " ".join(rng.choices(vocabulary, k=_DENSE_WORDS_PER_LINE))
                canvas.drawString(40, 800 - 12.5 * line_index, line)
            canvas.showPage()
        canvas.save()
        return path

    @cached_property
    def _baseline(self) -> LayoutLMBaseline:
        return LayoutLMBaseline(self.device, self.temporary_directory)

    def build_baseline_call(self, page: Page, dtype: torch.dtype) -> Callable[[], None]:
        """Return a function that runs only LayoutLM's forward pass.

        Args:
            page: The input.
            dtype: One of `baseline_dtypes`.
        """
        return self._baseline.build_call(encode_windows(page, self.extractors["paper"].model.page_encoder), dtype)

    def build_int8_baseline_call(self, page: Page) -> Callable[[], None]:
        """Return a function that runs only LayoutLM's forward pass, as int8 ONNX.

        Args:
            page: The input.
        """
        return self._baseline.build_int8_call(encode_windows(page, self.extractors["paper"].model.page_encoder))

    def measure_baseline_latency(self, dtype: torch.dtype) -> float:
        """Return LayoutLM's median latency on the sampled pages in milliseconds.

        Args:
            dtype: One of `baseline_dtypes`.
        """
        return measure_median_latency([self.build_baseline_call(page, dtype) for page in self.pages], self.device)

    def _save_untrained_model(self, name: str) -> Path:
        settings = read_config(find_config(CONFIG_FILES[name])) | RANDOM_WEIGHT_SETTINGS | self.settings
        cfg = apply_settings(get_default_config(), settings)
        model = build_model(cfg)
        directory = ModelDirectory(self.temporary_directory / name)
        directory.save(cfg, model.get_text_encoder_files(), model.postprocessor, training_digests=set())
        Checkpointer(model, str(directory.path)).save(directory.weights_file.stem)
        return directory.path
