"""torchvision's detectors on a tiny backbone, with weights that give real, well-separated detections."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, backbone_utils, faster_rcnn, mask_rcnn
from torchvision.ops import MultiScaleRoIAlign

WIDTH = 8


def pyramid():
    """Levels at strides 4 and 8, and a pooled one at 16."""
    stages = [
        nn.Sequential(nn.Conv2d(3, WIDTH, 5, 4, 2), nn.ReLU()),
        nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 2, 1), nn.ReLU()),
    ]
    return backbone_utils.BackboneWithFPN(nn.Sequential(*stages), {"0": "0", "1": "1"}, [WIDTH, WIDTH], WIDTH)


def anchors():
    return anchor_utils.AnchorGenerator(((12,), (24,), (48,)), ((0.5, 1.0, 2.0),) * 3)


def lively(model):
    """As initialised, a detector gives all boxes nearly one score. Here each layer keeps its input's variance."""
    for name, layer in model.named_modules():
        if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
            gain = 0.2 if "bbox" in name else 0.5 if "rpn" in name else 1.0
            nn.init.normal_(layer.weight, std=gain * layer.weight[0].numel() ** -0.5)
            if name.endswith(
                "classification_head.cls_logits"
            ):  # RetinaNet's starts so low that little passes the threshold
                nn.init.constant_(layer.bias, -2)
    return model.eval()


def retinanet(**options):
    return detection.RetinaNet(pyramid(), 4, 64, 96, anchor_generator=anchors(), **options)


def r_cnn(masks=False, **options):
    def pool(size):
        return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=48)

    options |= {"min_size": 64, "max_size": 96, "rpn_anchor_generator": anchors(), "box_roi_pool": pool(3)}
    options |= {
        "box_head": faster_rcnn.TwoMLPHead(WIDTH * 9, 16),
        "box_predictor": faster_rcnn.FastRCNNPredictor(16, 4),
    }
    options |= {"rpn_post_nms_top_n_test": 40, "box_detections_per_img": 20}
    if not masks:
        return detection.FasterRCNN(pyramid(), **options)
    head, predictor = mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH] * 2, 1), mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, 4)
    return detection.MaskRCNN(pyramid(), mask_roi_pool=pool(5), mask_head=head, mask_predictor=predictor, **options)


def photo(height, width):
    coarse = nn.functional.interpolate(torch.rand(1, 3, 6, 6), (height, width), mode="bilinear")[0]
    return 0.7 * coarse + 0.3 * torch.rand(3, height, width)
