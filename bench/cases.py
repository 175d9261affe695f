"""The benchmark's cases: a model of zoo.py and the shape of its input. An input of rank 2 holds token ids."""

FULL_SIZE: dict[str, tuple[str, tuple[int, ...]]] = {
    "resnet50-b1": ("resnet50", (1, 3, 224, 224)),
    "mobilenetv2-b1": ("mobilenetv2", (1, 3, 224, 224)),
    "vit-b16-b1": ("vit-b16", (1, 3, 224, 224)),
    "minilm-s128-b1": ("minilm", (1, 128)),
    "upscaler-540p": ("upscaler", (1, 3, 540, 960)),
    "denoiser-1080p": ("denoiser", (1, 9, 1088, 1920)),
    "resnet50-b32": ("resnet50", (32, 3, 224, 224)),
    "bert-s128-b32": ("bert", (32, 128)),
}

# Kinds of model that the tiles were not fitted to.
OTHER_KINDS: dict[str, tuple[str, tuple[int, ...]]] = {
    "interpolator-1080p": ("interpolator", (1, 6, 1088, 1920)),
    "unet-64-b2": ("unet", (2, 4, 64, 64)),
    "lstm-s200-b1": ("lstm", (1, 200, 256)),
    "whisper-encoder": ("whisper", (1, 80, 3000)),
    "llama-s512-b1": ("llama", (1, 512)),
    "decoder-512": ("decoder", (1, 4, 64, 64)),
    "depth-518": ("depth", (1, 3, 518, 518)),
}

# Classifiers, detectors and others, as their libraries define them. No tile's cost was fitted to these.
MIXED: dict[str, tuple[str, tuple[int, ...]]] = {
    "mobilenetv3-b1": ("mobilenetv3", (1, 3, 224, 224)),
    "efficientnet-b8": ("efficientnet", (8, 3, 224, 224)),
    "regnet-b8": ("regnet", (8, 3, 224, 224)),
    "densenet-b1": ("densenet", (1, 3, 224, 224)),
    "convnext-b8": ("convnext", (8, 3, 224, 224)),
    "swin-b1": ("swin", (1, 3, 224, 224)),
    "ssdlite-320": ("ssdlite", (1, 3, 320, 320)),
    "retinanet-640": ("retinanet", (1, 3, 640, 640)),
    "deeplab-512": ("deeplab", (1, 3, 512, 512)),
    "segformer-512": ("segformer", (1, 3, 512, 512)),
    "wav2vec2-5s": ("wav2vec2", (1, 1, 80000)),
    "gpt2-s256-b1": ("gpt2", (1, 256)),
}

# The same layers at sizes that a software Vulkan driver runs in seconds.
SMALL: dict[str, tuple[str, tuple[int, ...]]] = {
    "resnet50-small": ("resnet50", (2, 3, 64, 64)),
    "mobilenetv2-small": ("mobilenetv2", (1, 3, 64, 64)),
    "minilm-small": ("minilm", (2, 24)),
    "upscaler-small": ("upscaler", (1, 3, 27, 48)),
    "denoiser-small": ("denoiser", (1, 9, 48, 80)),
    "interpolator-small": ("interpolator", (1, 6, 32, 48)),
    "unet-small": ("unet", (1, 4, 8, 8)),
    "lstm-small": ("lstm", (1, 12, 256)),
    "whisper-small": ("whisper-96-frames", (1, 80, 96)),
    "llama-small": ("llama", (1, 16)),
    "decoder-small": ("decoder", (1, 4, 4, 4)),
    "depth-small": ("depth", (1, 3, 56, 56)),
}

# Fewer of the layers that repeat, at their full sizes. These export in seconds, so tests guard their plans.
SHORT: dict[str, tuple[str, tuple[int, ...]]] = {
    "unet-short": ("unet-2-levels", (2, 4, 64, 64)),
    "whisper-short": ("whisper-2-layers", (1, 80, 3000)),
    "llama-short": ("llama-2-layers", (1, 512)),
    "decoder-short": ("decoder-1-block", (1, 4, 64, 64)),
    "depth-short": ("depth-4-layers", (1, 3, 518, 518)),
}

# The model of `make demo`, on its photograph. Its weights come from the model hub.
TRAINED: dict[str, tuple[str, tuple[int, ...]]] = {"resnet50-trained": ("trained-resnet50", (1, 3, 224, 224))}

USUAL = TRAINED | FULL_SIZE | OTHER_KINDS | MIXED
CASES = USUAL | SMALL | SHORT
