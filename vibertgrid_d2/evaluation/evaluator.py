"""The `DatasetEvaluator` for fields."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from vibertgrid_d2.data.provider import DatasetProvider
from vibertgrid_d2.evaluation.accumulator import ResultAccumulator
from vibertgrid_d2.evaluation.report import Report
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.file_io import write_text

logger = logging.getLogger(__name__)

_MAX_FILE_STEM_LENGTH = 100


class FieldEvaluator(DatasetEvaluator):
    """Computes word, field, box and confidence metrics. Fields are decoded over whole documents.

    Attributes:
        report: The result of the last `evaluate` on the main process.
    """

    def __init__(self, cfg: CfgNode, dataset_name: str, output_dir: str | Path | None = None) -> None:
        """Load the ground truth. All ranks must construct the evaluator.

        Args:
            cfg: A full config.
            dataset_name: A registered name, a path, or `holdout`.
            output_dir: The directory for the list of incorrect fields and the confidence plot. None writes no files.
        """
        self._dataset = DatasetProvider.get_current().load_test_dataset(cfg, dataset_name)
        self._output_dir = output_dir
        self.reset()

    def reset(self) -> None:
        """Discard all predictions."""
        self._accumulator = ResultAccumulator(self._dataset)
        self._postprocessor = Postprocessor(self._dataset.fields)  # replaced by the model's in `process`
        self.report = Report()

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        """Record one batch.

        Args:
            inputs: The batch from the test loader.
            outputs: The model's outputs for it.
        """
        for page_input, output in zip(inputs, outputs, strict=True):
            self._postprocessor = output["decoder"].postprocessor
            self._accumulator.add_page(page_input["image_id"], output["page"], output["word_scores"], output["decoder"])

    def evaluate(self) -> dict[str, Any]:
        """Gather the predictions of all ranks, and return the metrics on the main process."""
        rank_results = comm.gather(self._accumulator.results)
        if not comm.is_main_process():
            return {}
        for results in rank_results[1:]:
            self._accumulator.results.merge(results)
        return self.update_report(self._postprocessor)

    def update_report(self, postprocessor: Postprocessor) -> dict[str, Any]:
        """Score the gathered predictions, then log and save the report. This does not run the network again.

        Args:
            postprocessor: Provides the conventions, lexicons and calibration.

        Returns:
            The metrics.
        """
        self.report = self._accumulator.build_report(postprocessor)
        summary = f"{self._dataset.name}: {len(self.report.errors)} incorrect fields"
        if self._output_dir is not None:
            file_stem = re.sub(r"\W+", "_", self._dataset.name).strip("_")[-_MAX_FILE_STEM_LENGTH:]
            path = Path(self._output_dir, f"{file_stem}.txt")
            write_text(path, f"{self.report}\n")
            self.report.save_confidence_plot(path.with_suffix(".png"))
            summary += f", listed in {path}"
        logger.info(f"{summary}\n{self.report.format_table()}")
        return self.report.compute_metrics()
