"""ResNet18 (He et al., 2016), with its layers named as timm and torchvision name them."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu
from torch.nn.utils.fusion import fuse_conv_bn_eval

FEATURES = 512


class Block(nn.Module):
    """Two convolutions beside a shortcut. One that widens also halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            narrow = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(narrow, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        inner = relu(self.bn1(self.conv1(x)), inplace=True)
        return relu(self.bn2(self.conv2(inner)) + self.downsample(x), inplace=True)


class ResNet18(nn.Module):
    """From (n, 3, y, x) pixels, scaled as ImageNet's were, to (n, `outputs`) logits."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, FEATURES), Block(FEATURES, FEATURES))
        self.fc = nn.Linear(FEATURES, outputs)

    def early(self, pixels: Tensor) -> Tensor:
        """The stem and the first three stages, which training leaves frozen."""
        x = max_pool2d(relu(self.bn1(self.conv1(pixels)), inplace=True), 3, 2, padding=1)
        features: Tensor = self.layer3(self.layer2(self.layer1(x)))
        return features

    def late(self, features: Tensor) -> Tensor:
        logits: Tensor = self.fc(self.layer4(features).mean((2, 3)))
        return logits

    def forward(self, pixels: Tensor) -> Tensor:
        return self.late(self.early(pixels))


def fold_norms(network: ResNet18) -> ResNet18:
    """Merge the batch statistics into the convolutions, in place, for inference only."""
    for module in list(network.eval().modules()):
        for conv, norm in (("conv1", "bn1"), ("conv2", "bn2")):
            if hasattr(module, norm):
                fused = fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm))
                setattr(module, conv, fused)
                setattr(module, norm, nn.Identity())
    return network
