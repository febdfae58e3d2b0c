"""Hugging Face's architectures, tiny and with random weights."""

import torch
import transformers

WORDS = 99


def built(kind, config):
    torch.manual_seed(0)
    model = kind(config) if isinstance(kind, type) else kind(config=config)
    with torch.no_grad():  # as initialised, the weights are so small that each position hardly sees the others
        for name, weight in model.named_parameters():
            if weight.dim() == 2 and "shared" not in name:
                weight.normal_(0, 0.25)
    return model.eval()


def encoder_sizes():
    return {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


def encoder_decoder_sizes():
    halves = [
        {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 24} for half in ("encoder", "decoder")
    ]
    return {"d_model": 16, **halves[0], **halves[1]}


def bert():
    return built(transformers.BertModel, transformers.BertConfig(vocab_size=WORDS, **encoder_sizes()))


def gpt2():
    config = transformers.GPT2Config(vocab_size=WORDS, n_positions=64, n_embd=16, n_layer=2, n_head=2)
    return built(transformers.GPT2LMHeadModel, config)


def llama():
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=1, **encoder_sizes())
    return built(transformers.LlamaForCausalLM, config)


def mistral():
    config = transformers.MistralConfig(vocab_size=WORDS, num_key_value_heads=1, sliding_window=4, **encoder_sizes())
    return built(transformers.MistralForCausalLM, config)


def t5():
    config = transformers.T5Config(vocab_size=WORDS, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    return built(transformers.T5ForConditionalGeneration, config)


def whisper():
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 64, **encoder_decoder_sizes()}
    return built(
        transformers.WhisperForConditionalGeneration, transformers.WhisperConfig(vocab_size=WORDS, **tokens, **sizes)
    )


def vit_config():
    return transformers.ViTConfig(image_size=32, patch_size=8, **encoder_sizes())


def vit():
    return built(transformers.ViTForImageClassification, vit_config())


def detr():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=5, **encoder_decoder_sizes())
    return built(transformers.DetrForObjectDetection, config)


def trocr():
    sizes = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 24}
    decoder = transformers.TrOCRConfig(vocab_size=WORDS, **sizes)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(vit_config(), decoder)
    return built(transformers.VisionEncoderDecoderModel, config)
