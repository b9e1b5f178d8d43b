"""Frozen layers: those whose parameters do not require a gradient."""

from collections.abc import Sequence

from torch import nn

from lgdata.errors import Argument, LgdataError


def freeze_layers(network: nn.Module, names: Sequence[str]) -> None:
    """Freeze the submodules of `network` with `names`, such as `left` or `fusion.0`."""
    submodules = dict(network.named_modules())
    for name in names:
        if name not in submodules:
            valid_names = ", ".join(child_name for child_name, _ in network.named_children())
            raise LgdataError(
                t"{Argument('freeze')} names {name!r}, which is not a layer of the network. Its "
                t"top-level layers are: {valid_names}."
            )
        submodules[name].requires_grad_(False)


def enter_training_mode(network: nn.Module, freeze_all_statistics: bool) -> None:
    """Call `network.train()`, but keep the running statistics of its frozen submodules."""
    network.train()
    for module in network.modules():
        flags = [parameter.requires_grad for parameter in module.parameters()]
        if (flags and not any(flags)) or (freeze_all_statistics and module is network):
            for layer in module.modules():
                if getattr(layer, "track_running_stats", False):
                    layer.eval()
