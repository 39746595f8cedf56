"""Pages, training inputs and models for the modeling tests."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.samples import arrange_page, create_page, generate_receipt, lay_out_words
from vibertgrid_d2.batching.packing import PackedArrays
from vibertgrid_d2.data.page_dicts import build_training_input
from vibertgrid_d2.encoding.batch import collate_pages
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid
from vibertgrid_d2.modeling.precision import use_precision
from vibertgrid_d2.structures import POSITIVE

POSITIVE_WORD_COUNT = 3
TF32_BACKENDS = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)


class OperatorRecorder(TorchDispatchMode):
    """Records the names of all operators, and separately of those that create a `meta` tensor from host data."""

    def __init__(self):
        super().__init__()
        self.names = set()
        self.transfer_names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        self.names.add(name)
        reads_host_data = name == "lift_fresh" or any(torch.is_tensor(value) and value.is_cpu for value in args)
        if reads_host_data and torch.is_tensor(result) and result.is_meta:
            self.transfer_names.append(name)
        return result


def build_labeled_input(model, page, has_positives=True):
    """Build a training input in which word i is positive for field i, for the first three words."""
    labels = np.zeros((len(page.words), len(model.fields)), np.int8)
    if has_positives:
        for index in range(min(POSITIVE_WORD_COUNT, len(page.words))):
            labels[index, index] = POSITIVE
    return build_training_input(model.page_encoder(page), labels)


def create_receipt_page(seed=0):
    image, words, _ = generate_receipt(seed)
    return arrange_page(np.asarray(image), words)


def create_blank_page():
    return create_page([], (200, 300))


def create_noise_page(text="Maple Store\nTotal 9.00", width=300, height=200):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return arrange_page(image, lay_out_words(text))


def run_backward(model, inputs):
    """Backpropagate the sum of the losses, and return the losses."""
    losses = model(inputs)
    sum(losses.values()).backward()
    return losses


def build_initialized_model(cfg):
    """Build an eval-mode model with batch norm statistics, nonzero biases and gradients."""
    torch.manual_seed(0)
    model = ViBERTgrid(cfg).to(cfg.MODEL.DEVICE).train()
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "_field" in name or ".lines." in name:
            torch.nn.init.normal_(parameter, std=0.2)
    run_backward(model, [build_labeled_input(model, create_noise_page())])
    return model.eval()


def collate_tensors(model, *pages):
    """Return the batch of `pages` on the model's device, without bucket padding."""
    batch = collate_pages([model.page_encoder(page) for page in pages], model.page_encoder.grid_stride)
    return PackedArrays(batch).to(model.device)


def compute_unoptimized_scores(model, page):
    with torch.no_grad(), use_precision(torch.float32, model.device):
        scores = model.network.predict_scores(collate_tensors(model, page))
    return scores.cpu().numpy()


def compute_optimized_scores(model, page):
    (scores,) = model.score_pages([model.page_encoder(page)])
    return scores
