"""Whole architectures, in both TensorFlows. Two run with every change, and the rest with `make sweep`."""

import pytest
import torch
import torchvision
from torch import nn

from tests.conversion.parity import bundle, check

# These need no Transpose, given a channels-last input.
PLAIN = [
    "alexnet",
    "densenet121",
    "efficientnet_b0",
    "efficientnet_v2_s",
    "googlenet",
    "inception_v3",
    "mnasnet0_5",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "regnet_x_400mf",
    "regnet_y_400mf",
    "resnet18",
    "resnext50_32x4d",
    "squeezenet1_1",
    "vgg11",
    "vgg11_bn",
    "wide_resnet50_2",
    "convnext_tiny",
]
OTHERS = ["shufflenet_v2_x0_5", "maxvit_t", "swin_t", "swin_v2_t", "vit_b_32"]
SEGMENTATION = ["lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large", "deeplabv3_resnet50", "fcn_resnet50"]
TIMM = [
    "beit_base_patch16_224",
    "cait_xxs24_224",
    "coat_lite_tiny",
    "coatnet_nano_rw_224",
    "convit_tiny",
    "convmixer_768_32",
    "convnextv2_atto",
    "crossvit_tiny_240",
    "cspdarknet53",
    "davit_tiny",
    "deit_tiny_distilled_patch16_224",
    "dla34",
    "dm_nfnet_f0",
    "dpn68",
    "eca_botnext26ts_256",
    "eca_halonext26ts",
    "edgenext_xx_small",
    "efficientformerv2_s0",
    "efficientvit_b0",
    "efficientvit_m0",
    "eva02_tiny_patch14_224",
    "fastvit_t8",
    "focalnet_tiny_srf",
    "gcvit_xxtiny",
    "ghostnetv2_100",
    "gmlp_ti16_224",
    "hgnetv2_b0",
    "hiera_tiny_224",
    "hrnet_w18_small",
    "inception_next_atto",
    "lambda_resnet26t",
    "legacy_xception",
    "levit_128s",
    "mambaout_femto",
    "mixer_s32_224",
    "mixnet_s",
    "mobilenetv4_conv_small",
    "mobilevit_xxs",
    "mobilevitv2_050",
    "mvitv2_tiny",
    "nest_tiny",
    "pit_ti_224",
    "poolformer_s12",
    "pvt_v2_b0",
    "repvit_m0_9",
    "res2net50_26w_4s",
    "resnest14d",
    "resnetblur18",
    "resnetv2_50x1_bit",
    "rexnet_100",
    "selecsls42",
    "sequencer2d_s",
    "skresnet18",
    "tf_efficientnet_b0",
    "tiny_vit_5m_224",
    "tnt_s_patch16_224",
    "tresnet_m",
    "twins_svt_small",
    "visformer_tiny",
    "volo_d1_224",
    "xcit_nano_12_p16_224",
]
QUICK = {"resnet18", "mobilenet_v3_small"}


def cases(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in names]


def settled(model, shape):
    """Gives every branch a say, and batch norm real statistics. Otherwise outputs hardly depend on inputs."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.abs().max() < 1e-3 or "layer_scale" in name:
                parameter.normal_(0, 0.1 if parameter.squeeze().dim() < 2 else parameter[0].numel() ** -0.5)
        model.eval()
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.momentum, layer.training = 1.0, True
                if layer.affine:  # keeps a deep random network from being chaotic
                    layer.weight.uniform_(0.3, 0.7)
                    layer.bias.normal_(0.2, 0.2)
        model(images(4, shape))
    return model.eval()


def images(count, shape):
    """Noise with structure at two scales, so that pooling does not make all images alike."""
    coarse = nn.functional.interpolate(torch.randn(count, shape[0], 3, 3), shape[1:], mode="bilinear")
    return coarse + torch.randn(count, *shape)


def check_classifier(model, shape, runtimes):
    model, other = settled(model, shape), images(3, shape)
    first = next(iter(torch.utils._pytree.tree_leaves(model(other)))).detach()
    assert first.std(0).mean() > 1e-3 * first.abs().mean(), "the outputs hardly depend on the inputs"
    return check(model, (images(2, shape),), runtimes, [(other,)], tolerance=2e-3)


@pytest.mark.parametrize("name", cases(PLAIN + OTHERS))
def test_torchvision_classifier(name, both):
    torch.manual_seed(0)
    model = torchvision.models.get_model(
        name, **{"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    )
    operators = check_classifier(model, (3, 96, 128) if name in QUICK else (3, 224, 224), both)
    assert not any("BatchNorm" in name for name in operators)
    assert operators["Pad"] == 0 or name not in QUICK
    if name in PLAIN:
        assert operators["Transpose"] == 1  # from the input's own layout


@pytest.mark.parametrize("name", cases(SEGMENTATION))
def test_torchvision_segmentation_with_free_size(name, both):
    torch.manual_seed(0)
    model = settled(torchvision.models.get_model(name, weights_backbone=None), (3, 64, 96))
    operators = check(
        model,
        (images(2, (3, 64, 96)),),
        both,
        [(images(3, (3, 75, 50)),)],
        2e-3,
        input_names=["x"],
        dynamic_axes={"x": [0, 2, 3]},
    )
    assert operators["Transpose"] == 2


@pytest.mark.parametrize("name", cases(TIMM))
def test_timm(name, both):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name)
    check_classifier(model, model.pretrained_cfg["input_size"], both)


@pytest.mark.sweep
def test_pretrained_resnet(both):
    import timm

    check(timm.create_model("resnet18.a1_in1k", pretrained=True), (images(2, (3, 224, 224)),), both)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "name"),
    [("AutoModelForImageClassification", "google/vit-base-patch16-224"), ("AutoModel", "facebook/dinov2-small")],
)
def test_pretrained_vision_transformer(kind, name, both):
    import transformers

    check(getattr(transformers, kind).from_pretrained(name), (images(2, (3, 224, 224)),), both, tolerance=1e-3)


@pytest.mark.sweep
def test_pretrained_distilbert_with_free_length(both):
    import transformers

    name = "distilbert/distilbert-base-uncased"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)

    def encoded(*texts):
        batch = tokenizer(list(texts), padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    others = [encoded("one"), encoded("a", "rather longer text, with padding in the other rows", "b c")]
    axes = {"input_ids": [0, 1], "attention_mask": [0, 1]}
    check(model, encoded("a frozen graph", "under the old tensor names"), both, others, dynamic_axes=axes)


@pytest.mark.sweep
@pytest.mark.parametrize("example", [torch.zeros, torch.randn])
def test_pretrained_whisper_encoder_is_verified(example, both, tmp_path):
    import transformers

    torch.manual_seed(0)
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    assert bundle(encoder, example(1, 80, 3000), tmp_path / "b", both).verified
