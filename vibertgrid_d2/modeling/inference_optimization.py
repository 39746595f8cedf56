"""An optimized copy of the network for inference, and the cache that rebuilds it when the network changes."""

from itertools import chain, pairwise
from typing import Any, TypeGuard
from weakref import WeakSet

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle
from transformers.activations import GELUActivation

from vibertgrid_d2.modeling.backbone import FusedFPN, FusedResNet
from vibertgrid_d2.modeling.layers import SyncBatchNorm
from vibertgrid_d2.modeling.module_tree import (
    copy_module_tree,
    is_customized,
    iterate_replaceable_leaves,
    replace_submodule,
)
from vibertgrid_d2.modeling.network import Network
from vibertgrid_d2.modeling.onednn import Activation
from vibertgrid_d2.modeling.packed_layers import pack_layer
from vibertgrid_d2.modeling.pooling import get_cpu_pooler
from vibertgrid_d2.modeling.precision import use_precision
from vibertgrid_d2.modeling.text_encoder import TextEncoder
from vibertgrid_d2.modeling.word_head import RoiFeatureExtractor, WordHead

_BATCH_NORM_CLASSES = (nn.BatchNorm2d, nn.SyncBatchNorm, FrozenBatchNorm2d, SyncBatchNorm)
_FLOAT32_LAYER_NAMES = ("any_field", "which_fields")  # the classifiers of `WordHead`


class InferenceModelCache:
    """Builds the inference copy on first use, and rebuilds it after a module, a weight or a forward hook changes."""

    def __init__(self) -> None:
        """Create an empty cache."""
        self._network: Network | None = None
        self._cache_key: Any = None
        self._source_modules: list[nn.Module] = []
        self._parameter_ids: set[int] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return InferenceModelCache, ()  # packed weights can be neither pickled nor copied

    def get_network(self, network: Network, dtype: torch.dtype) -> Network:
        """Return the up-to-date result of `optimize_for_inference`.

        Args:
            network: The source network.
            dtype: The dtype to compute in.
        """
        if self._network is None or self._cache_key != self._compute_cache_key(network, dtype):
            self.clear()  # frees the previous copy before the next is allocated
            self._source_modules = list(network.modules())
            self._parameter_ids = {id(parameter) for parameter in network.parameters()}
            with use_precision(torch.float32, network.device):
                self._network = optimize_for_inference(network, dtype)
            self._cache_key = self._compute_cache_key(network, dtype)
            _optimizer_step_listener.subscribe(self)
        return self._network

    def clear(self) -> None:
        """Release the inference copy."""
        self._network = None
        self._cache_key = None
        _optimizer_step_listener.unsubscribe(self)

    def handle_optimizer_step(self, optimizer: Optimizer) -> None:
        """Invalidate the inference copy if an optimizer has updated the source network.

        Args:
            optimizer: The optimizer that has completed a step.
        """
        parameters = chain.from_iterable(group["params"] for group in optimizer.param_groups)
        if not self._parameter_ids.isdisjoint(map(id, parameters)):
            self._cache_key = None

    def _compute_cache_key(self, network: Network, dtype: torch.dtype) -> Any:
        # This runs for every page. Reading the modules' dictionaries is several times faster than a tree traversal.
        children: list[nn.Module | None] = []
        hook_ids: list[int] = []
        tensor_versions = []
        for module in self._source_modules:
            children.extend(module._modules.values())
            if module._forward_hooks or module._forward_pre_hooks:
                hook_ids.extend(chain(module._forward_hooks, module._forward_pre_hooks))
            for tensor in (*module._parameters.values(), *module._buffers.values()):
                if tensor is not None:
                    version = None if tensor.is_inference() else tensor._version  # an inference tensor has none
                    tensor_versions.append((tensor.data_ptr(), version))
        return network, dtype, children, hook_ids, tensor_versions


class _OptimizerStepListener:
    """Reports optimizer steps to the caches that hold a copy, because fused optimizers do not update tensor versions.

    A model has no reference to its optimizers, so this requires torch's global step hook. The hook is added with the
    first subscriber and removed when the last one unsubscribes. It is never removed by the garbage collector or
    during a step, because torch may be iterating over its hooks; without subscribers it does nothing.
    """

    def __init__(self) -> None:
        self._caches: WeakSet[InferenceModelCache] = WeakSet()
        self._hook_handle: RemovableHandle | None = None

    def subscribe(self, cache: InferenceModelCache) -> None:
        self._caches.add(cache)
        if self._hook_handle is None:
            self._hook_handle = register_optimizer_step_post_hook(self._notify_caches)

    def unsubscribe(self, cache: InferenceModelCache) -> None:
        self._caches.discard(cache)
        if not self._caches and self._hook_handle is not None:
            self._hook_handle.remove()
            self._hook_handle = None

    def _notify_caches(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        for cache in list(self._caches):
            cache.handle_optimizer_step(optimizer)


_optimizer_step_listener = _OptimizerStepListener()


@torch.no_grad()
def optimize_for_inference(network: Network, dtype: torch.dtype) -> Network:
    """Return an eval-mode copy of a network, with the computation that depends only on its weights done once.

    Batch norm and P_fuse are folded into convolutions, activations are fused, and weights are cast and packed. All
    other tensors are shared with `network`. A customized module (see `is_customized`) and its submodules run
    unchanged, because its code may use them in any way.

    Args:
        network: The source network. It is not modified.
        dtype: The dtype to compute in.
    """
    network = copy_module_tree(network).eval()
    if is_customized(network):
        return network
    network.sem_seg_head = None  # only used in training
    if _is_builtin(network.text_encoder, TextEncoder):
        _pack_layers(network.text_encoder, dtype)
    if _is_builtin(network.backbone, FusedFPN):
        _optimize_backbone(network.backbone, dtype)
    if _is_builtin(network.roi_heads, WordHead):
        _optimize_word_head(network.roi_heads, dtype, network.device)
    return network


def _optimize_backbone(backbone: FusedFPN, dtype: torch.dtype) -> None:
    if _is_builtin(backbone.bottom_up, FusedResNet):
        _fold_batch_norms(backbone.bottom_up)
    _fold_p_fuse(backbone)
    _pack_layers(backbone, dtype)


def _optimize_word_head(head: WordHead, dtype: torch.dtype, device: torch.device) -> None:
    if device.type == "cpu" and _is_builtin(head.regions, RoiFeatureExtractor):
        head.regions.pooler = get_cpu_pooler(head.regions.pooler)
    _pack_layers(head, dtype, excluded_children=_FLOAT32_LAYER_NAMES)


def _fold_batch_norms(resnet: FusedResNet) -> None:
    """Fold each batch norm into the convolution before it. A timm ResNet registers the two consecutively."""
    leaves: list[tuple[str, Any]] = list(iterate_replaceable_leaves(resnet))
    for (_, conv), (norm_name, norm) in pairwise(leaves):
        if _is_plain_conv(conv) and _has_exact_class(norm, *_BATCH_NORM_CLASSES) and norm.running_mean is not None:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            replace_submodule(resnet, norm_name, nn.Identity())


def _fold_p_fuse(backbone: FusedFPN) -> None:
    """Replace the FPN's output convolutions with their folded form, and remove the P_fuse convolution."""
    child_names = {child: name for name, child in backbone.named_children()}
    conv_names = [child_names[conv] for conv in backbone.output_convs]
    for name, (weight, bias) in zip(conv_names, list(backbone.iterate_folded_weights()), strict=True):
        out_channels, in_channels = weight.shape[:2]
        # The meta device skips the initialization, which would consume random numbers.
        folded_conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, device="meta")
        folded_conv.weight = nn.Parameter(weight)
        folded_conv.bias = nn.Parameter(bias)
        replace_submodule(backbone, name, folded_conv)
    backbone.fuse = None  # type: ignore[assignment]


def _pack_layers(root: nn.Module, dtype: torch.dtype, excluded_children: tuple[str, ...] = ()) -> None:
    """Replace the convolutions and linear layers in `root` with packed layers, and fuse their activations."""
    # Only names are kept, so that each folded weight is freed as soon as it is packed.
    layer_names = [
        name
        for name, layer in iterate_replaceable_leaves(root)
        if _is_plain_conv(layer) or _has_exact_class(layer, nn.Linear)
    ]
    for name in layer_names:
        if name.split(".")[0] in excluded_children:
            continue
        parent_name, _, child_name = name.rpartition(".")
        parent = root.get_submodule(parent_name)
        layer: Any = parent.get_submodule(child_name)
        activation = _pop_activation(parent, layer)
        replace_submodule(parent, child_name, pack_layer(layer, dtype, activation))


def _pop_activation(parent: nn.Module, layer: nn.Module) -> Activation:
    """If an activation is the only consumer of the output of `layer`, remove it from `parent` and return its name."""
    if isinstance(parent, nn.Sequential) and isinstance(layer, nn.Conv2d):
        children = list(parent.named_children())
        layer_index = list(parent).index(layer)
        for name, successor in children[layer_index + 1 :]:
            if _has_exact_class(successor, nn.ReLU):
                replace_submodule(parent, name, nn.Identity())
                return "relu"
            if not _has_exact_class(successor, nn.Identity):  # a folded batch norm is an identity
                break
    # The feed-forward block of BERT and its variants.
    is_dense_layer = layer is getattr(parent, "dense", None)
    if is_dense_layer and _has_exact_class(getattr(parent, "intermediate_act_fn", None), GELUActivation):
        replace_submodule(parent, "intermediate_act_fn", nn.Identity())
        return "gelu"
    return "none"


def _is_builtin[ModuleT: nn.Module](module: nn.Module | None, module_class: type[ModuleT]) -> TypeGuard[ModuleT]:
    """Return whether `module` runs the inference code of `module_class`, possibly by inheritance."""
    return isinstance(module, module_class) and not is_customized(module)


def _has_exact_class(module: Any, *module_classes: type) -> bool:
    """Return whether `module` is an uncustomized instance of one of the classes, and not of a subclass."""
    return type(module) in module_classes and not is_customized(module)


def _is_plain_conv(module: Any) -> bool:
    """Return whether `module` is only a 2D convolution with numeric zero padding."""
    if not _has_exact_class(module, nn.Conv2d, Conv2d):
        return False
    if isinstance(module, Conv2d) and (module.norm is not None or module.activation is not None):
        return False
    return module.padding_mode == "zeros" and not isinstance(module.padding, str)
