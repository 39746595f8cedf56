"""Construction of lexicons from a labeled dataset."""

from collections import defaultdict

from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.fields.schema import TEXT
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.lexicon import Lexicon
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor


def learn_lexicons(dataset: Dataset) -> dict[str, Lexicon]:
    """Build lexicons that map the text of the labeled words to the ground truth value.

    Args:
        dataset: The training dataset.

    Returns:
        The lexicon of each text field that has a ground truth value, by field name.
    """
    text_columns = [index for index, spec in enumerate(dataset.fields) if spec.kind == TEXT]
    postprocessor = Postprocessor([dataset.fields[index] for index in text_columns])
    examples_by_field = defaultdict(list)
    for document in dataset.documents:
        decoder = Decoder(postprocessor)
        for page, scores in document.iterate_scored_pages():
            decoder.add_page(page, scores[:, text_columns])
        decoded_fields = decoder.build_document().fields

        for name, _ in postprocessor.fields:
            ground_truth = document.ground_truth.get(name)
            if ground_truth is None:
                continue
            value = " ".join(str(ground_truth).split())
            ocr_text = decoded_fields[name].text if name in decoded_fields else value
            examples_by_field[name].append((ocr_text, value))
    return {name: Lexicon.from_examples(examples) for name, examples in examples_by_field.items()}
