"""Train a ResNet-20 or VGG-16 on CIFAR, for use as `model.checkpoint=FILE`."""

import argparse
import sys
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.functional import normalize, pil_to_tensor

from fpzoo_bench.data.cifar import RELEASES, load_cifar
from fpzoo_bench.errors import UserError
from fpzoo_bench.files import resolve_data_dir
from fpzoo_bench.models.cifar import ARCHITECTURES, NORMALIZATION


def load(args: argparse.Namespace, split: Literal["test", "train"]) -> tuple[Tensor, Tensor]:
    source = load_cifar(args.dataset, resolve_data_dir(args.data_dir), split)
    images = torch.stack([pil_to_tensor(source.open(i)) for i in range(len(source.ids))])
    images = normalize(images / 255, *NORMALIZATION[args.dataset])
    return images.to(args.device), torch.tensor(source.labels, device=args.device)


def augment(images: Tensor) -> Tensor:
    """Shift each image by up to 4 px and mirror half of them."""
    n, device = len(images), images.device
    crops = F.pad(images, (4, 4, 4, 4), mode="reflect").unfold(2, 32, 1).unfold(3, 32, 1)
    top, left = torch.randint(9, (2, n), device=device)
    images = crops[torch.arange(n, device=device), :, top, left]
    images = torch.where(torch.rand(n, 1, 1, 1, device=device) < 0.5, images.flip(3), images)
    return images.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    predictions = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(128)])
    return float((predictions == labels).float().mean())


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    (images, labels), test = load(args, "train"), load(args, "test")
    model = ARCHITECTURES[args.model](RELEASES[args.dataset].n_classes).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, 0.9, weight_decay=1e-3, nesterov=True)
    steps = args.epochs * -(-len(images) // args.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, args.lr, steps, pct_start=0.2, anneal_strategy="linear"
    )
    for epoch in range(1, args.epochs + 1):
        for rows in torch.randperm(len(images)).split(args.batch_size):
            with torch.autocast(images.device.type, torch.bfloat16, enabled=args.bf16):
                loss = F.cross_entropy(model(augment(images[rows])), labels[rows])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}/{args.epochs}: loss {loss.item():.3f}", flush=True)
    save_file({name: value.cpu() for name, value in model.state_dict().items()}, args.out)
    print(f"test accuracy {accuracy(model, *test):.2%}; trained on {len(images)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new .safetensors file")
    parser.add_argument("--model", choices=ARCHITECTURES, default="resnet20")
    parser.add_argument("--dataset", choices=RELEASES, default="cifar10")
    parser.add_argument("--data-dir", help="default: $FPZOO_DATA_DIR, else the user's cache")
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--lr", type=float, default=0.15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bf16", action="store_true", help="faster where the hardware has it")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    if args.out.exists() or args.out.suffix != ".safetensors":
        parser.error("--out must be a .safetensors file that does not exist yet")
    if min(args.epochs, args.batch_size) < 1:
        parser.error("--epochs and --batch-size must be at least 1")
    try:
        train(args)
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
