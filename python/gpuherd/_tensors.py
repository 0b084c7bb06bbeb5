"""PyTorch's own pickles copy a slice's whole storage several times, and lose what is shared."""

from typing import Any

import torch

from gpuherd._views import Views


def reduce_torch(value: Any, views: Views) -> Any:
    if type(value) is torch.UntypedStorage and value.device.type == "cpu" and value.nbytes() > 0:
        views.note_base(value)
        return _storage, (torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy(),)
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return NotImplemented
    reduced = _reduce_tensor(value, views) if _is_plain(value) else value.__reduce_ex__(2)
    gradient = value.grad if value.is_leaf else None
    hooks = tuple((value._backward_hooks or {}).values())
    if gradient is not None or hooks:
        return *reduced, (gradient, *hooks), None, None, _set_gradient_and_hooks
    return reduced


def _is_plain(tensor: Any) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    is_bare = type(tensor) is torch.Tensor and not tensor.__dict__
    return (
        is_dense and is_bare and tensor.is_cpu and not tensor.is_complex() and not tensor.is_neg()
    )


def _reduce_tensor(tensor: Any, views: Views) -> Any:
    storage = tensor.untyped_storage()
    basics = str(tensor.dtype).removeprefix("torch."), tensor.requires_grad
    covers_it = tensor.numel() * tensor.element_size() >= storage.nbytes()
    if storage.nbytes() > 0 and views.stays_view(storage, covers_it=covers_it):
        return _view, (
            storage,
            tensor.storage_offset(),
            tuple(tensor.shape),
            tensor.stride(),
            *basics,
        )
    # NumPy lacks some types, such as bfloat16.
    same_size = getattr(torch, f"int{8 * tensor.element_size()}")
    # In the order of its memory, which so stays channels-last.
    axes = tuple(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))
    return _copy, (tensor.detach().permute(axes).view(same_size).numpy(), axes, *basics)


def _storage(array: Any) -> Any:
    return torch.from_numpy(array).untyped_storage()


def _view(
    storage: Any, offset: int, shape: Any, strides: Any, dtype: str, requires_grad: bool
) -> Any:
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    return tensor.set_(storage, offset, shape, strides).requires_grad_(requires_grad)


def _copy(array: Any, axes: tuple[int, ...], dtype: str, requires_grad: bool) -> Any:
    array = array.transpose([axes.index(axis) for axis in range(len(axes))])
    return torch.from_numpy(array).view(getattr(torch, dtype)).requires_grad_(requires_grad)


def _set_gradient_and_hooks(tensor: Any, state: tuple[Any, ...]) -> None:
    tensor.grad = state[0]
    for hook in state[1:]:
        tensor.register_hook(hook)
