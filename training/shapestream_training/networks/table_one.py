"""ShapeNet's feature extractor as specified in Table 1 of its paper, for crops of 224 pixels."""

from torch import nn

# For each block: its channels and layers, and the channels of the downsampling after it. The
# last block's third layer is the 2x2 embedding convolution: a 3x3 one would have no output.
_BLOCKS = ((64, 2, 64), (128, 2, 128), (256, 4, 256), (512, 4, 256), (128, 2, None))
WIDTHS = [downsampling_width or channels for channels, _, downsampling_width in _BLOCKS]


def _make_conv(
    input_width: int, output_width: int, separable: bool, stride: int = 1
) -> list[nn.Module]:
    if separable:
        convs = [
            nn.Conv2d(input_width, output_width, (3, 1), (stride, 1)),
            nn.Conv2d(output_width, output_width, (1, 3), (1, stride)),
        ]
    else:
        convs = [nn.Conv2d(input_width, output_width, 3, stride)]
    for conv in convs:
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu" if conv is convs[0] else "linear")
    return [*convs, nn.ReLU()]


def make_levels(channels: int, separable: bool) -> list[nn.Module]:
    """Return the blocks for `channels` input channels, optionally spatially `separable`."""
    levels: list[nn.Module] = []
    for width, count, downsampling_width in _BLOCKS:
        layers = [
            layer
            for index in range(count)
            for layer in _make_conv(width if index else channels, width, separable)
        ]
        if downsampling_width:
            layers += [
                *_make_conv(width, downsampling_width, separable, stride=2),
                nn.InstanceNorm2d(downsampling_width),
            ]
        levels.append(nn.Sequential(*layers))
        channels = downsampling_width or width
    return levels


def get_deepest_size(size: int) -> int:
    """Return the side length of the last feature map for an input of `size` pixels."""
    for _, count, downsampling_width in _BLOCKS:
        size -= 2 * count
        size = (size - 1) // 2 if downsampling_width else size
    return size
