"""A processor and a tiny model of each family that `chat` knows, made from their classes without the hub."""

import tokenizers
import torch
import transformers as hf

CHATML = """\
{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}
{% for part in message.content %}
{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}{% endfor %}
{% endif %}
{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
LLAVA = """\
{% for message in messages %}{{ message.role | upper }}: \
{% for part in message.content | selectattr('type', 'equalto', 'image') %}{{ '<image>\\n' }}{% endfor %}
{% for part in message.content | selectattr('type', 'equalto', 'text') %}
{% if message.role == 'assistant' %}{% generation %}{{ part.text }}{% endgeneration %}{{ eos_token }}\
{% else %}{{ part.text }} {% endif %}
{% endfor %}
{% endfor %}
{% if add_generation_prompt %}ASSISTANT:{% endif %}"""
IDEFICS = """\
<s>{% for message in messages %}{{ message.role | capitalize }}: \
{% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<end_of_utterance>
{% endfor %}
{% if add_generation_prompt %}Assistant:{% endif %}"""
FAMILIES = ("idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "llava", "text")
_QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_TILE_TOKENS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
_TEXT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_WORDS = "What is in this picture? It is a cat. USER: ASSISTANT: user assistant system\n\n"


def _tokenizer(specials, starts=False, **named):
    made, levels = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    made.pre_tokenizer, made.decoder = levels(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    options = {"special_tokens": [*specials, "<s>", "<pad>"], "initial_alphabet": levels.alphabet()}
    made.train_from_iterator([_WORDS], tokenizers.trainers.BpeTrainer(**options, show_progress=False))
    if starts:
        first = [("<s>", made.token_to_id("<s>"))]
        made.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=first)
    return hf.PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<s>", pad_token="<pad>", **named)


def processor(family, toy=True, **images):
    """Unless it is a `toy`, it has the sizes of the published models. images: options of the image processor."""
    if family == "idefics3":
        specials = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>", *_TILE_TOKENS]
        tile, across, tokens = (32, 3, 4) if toy else (512, 4, 64)
        sizes = {"size": {"longest_edge": across * tile}, "max_image_size": {"longest_edge": tile}}
        own = hf.Idefics3ImageProcessor(**sizes | images)
        return hf.Idefics3Processor(own, _tokenizer(specials, True), tokens, IDEFICS)
    if family == "llava":
        side, kind = 28 if toy else 336, images.pop("kind", hf.CLIPImageProcessor)
        own = kind(**{"size": {"shortest_edge": side}, "crop_size": {"height": side, "width": side}} | images)
        tokenizer = _tokenizer(["<image>", "</s>"], True, eos_token="</s>")
        return hf.LlavaProcessor(own, tokenizer, 14, "default", LLAVA, num_additional_image_tokens=1)
    tokenizer = _tokenizer(_QWEN_TOKENS, eos_token="<|im_end|>", chat_template=CHATML)
    if family == "text":
        return tokenizer
    size = {"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * (40 if toy else 1280)}
    own = hf.Qwen2VLImageProcessor(**{"size": size, "patch_size": 16 if family == "qwen3_vl" else 14} | images)
    kind = {"qwen2_vl": hf.Qwen2VLProcessor, "qwen2_5_vl": hf.Qwen2_5_VLProcessor, "qwen3_vl": hf.Qwen3VLProcessor}
    videos = hf.Qwen3VLVideoProcessor() if family == "qwen3_vl" else hf.Qwen2VLVideoProcessor()
    return kind[family](own, tokenizer, videos, CHATML)


def model(family):
    """With random weights, which are large enough for pixels and positions to matter. It goes with a toy processor."""
    torch.manual_seed(0)
    own = processor(family)
    tokenizer, spread = getattr(own, "tokenizer", own), {"initializer_range": 0.2}
    ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": tokenizer.pad_token_id}
    text = _TEXT | spread | ids | {"vocab_size": len(tokenizer), "num_key_value_heads": 1}
    if family == "text":
        return hf.LlamaForCausalLM(hf.LlamaConfig(**text)).eval()
    common = {"image_token_id": own.image_token_id}
    if family == "idefics3":
        vision = _TEXT | {"image_size": 32, "patch_size": 8}
        config = hf.Idefics3Config(vision_config=vision, text_config=text | {"model_type": "llama"}, **common)
        config.pad_token_id = tokenizer.pad_token_id
    elif family == "llava":
        vision = hf.CLIPVisionConfig(**_TEXT, image_size=28, patch_size=14)
        config = hf.LlavaConfig(vision_config=vision, text_config=hf.LlamaConfig(**text), **common)
    else:
        text |= {
            "head_dim": 16,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]},
        }
        vision = {"depth": 1, "num_heads": 2, "hidden_size": 32}
        later = {"intermediate_size": 32, "out_hidden_size": 32}
        kind, vision = {
            "qwen2_vl": (hf.Qwen2VLConfig, vision | {"embed_dim": 32}),
            "qwen2_5_vl": (hf.Qwen2_5_VLConfig, vision | later | {"fullatt_block_indexes": []}),
            "qwen3_vl": (hf.Qwen3VLConfig, vision | later | {"deepstack_visual_indexes": [0]}),
        }[family]
        config = kind(text_config=text, vision_config=vision, video_token_id=own.video_token_id, **common)
    return hf.AutoModelForImageTextToText.from_config(config).eval()
