"""The detectors with anchors, written a second time: formula by formula, on the published keys.

It shares no code with the package and is as slow as it is plain. Once it has passed a reference vector, it
is the oracle for other weights and image sizes. transformers is that for DETR, Conditional and DAB-DETR.
"""

import math

import torch
from torch.nn import functional as F
from torchvision.models import resnet50, resnet101
from torchvision.ops import FrozenBatchNorm2d


class Keys:
    """The tensors below a prefix. ``keys / "name"`` goes one level down; a call is a linear layer."""

    def __init__(self, tensors, prefix=""):
        self.tensors, self.prefix = tensors, prefix

    def __truediv__(self, name):
        return Keys(self.tensors, f"{self.prefix}{name}.")

    def __getitem__(self, name):
        return self.tensors.get(self.prefix + name)

    def __call__(self, x):
        return F.linear(x, self["weight"], self["bias"])

    def norm(self, x):
        return F.layer_norm(x, (256,), self["weight"], self["bias"])

    def mlp(self, x):
        layers = [self / f"layers.{i}" for i in range(3) if self[f"layers.{i}.weight"] is not None]
        for layer in layers[:-1]:
            x = layer(x).relu()
        return layers[-1](x)

    def ffn(self, x, norm):
        hidden, slope = (self / "linear1")(x), self["activation.weight"]
        hidden = hidden.relu() if slope is None else torch.where(hidden > 0, hidden, slope * hidden)
        return (self / norm).norm(x + (self / "linear2")(hidden))

    def stacked(self, *inputs):
        weights, biases = (self[f"in_proj_{kind}"].chunk(len(inputs)) for kind in ("weight", "bias"))
        return map(F.linear, inputs, weights, biases)

    def attend(self, q, k, v, excluded=None):
        return (self / "out_proj")(
            torch.einsum("bhqk,bkhc->bqhc", shares(q, k, excluded), heads(v)).flatten(2)
        )

    def project(self, features, **options):
        x = F.conv2d(features, self["0.weight"], self["0.bias"], **options)
        return F.group_norm(x, 32, self["1.weight"], self["1.bias"])


def heads(x):
    return x.unflatten(-1, (8, -1))


def shares(q, k, excluded):
    scores = torch.einsum("bqhc,bkhc->bhqk", heads(q), heads(k)) / math.sqrt(q.shape[-1] / 8)
    return (scores if excluded is None else scores.masked_fill(excluded, -math.inf)).softmax(-1)


def sine(v, n=128, temperature=10000):
    angles = 2 * math.pi * v[..., None] / temperature ** (2 * torch.arange(n // 2) / n)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def place(box):
    x, y, *size = box.unbind(-1)
    return torch.cat([sine(v) for v in (y, x, *size)], -1)


def logit(x, eps=1e-3):
    return (x.clamp(eps, 1) / (1 - x).clamp(eps, 1)).log()


def tokens(image):
    return image.flatten(2).mT


def mask_for(image, padding):
    rows, columns = (torch.arange(image.shape[a]) * padding.shape[a] // image.shape[a] for a in (-2, -1))
    return padding[:, rows][:, :, columns]


def position(mask):
    y, x = ((~mask).cumsum(axis) / ((~mask).sum(axis, keepdim=True) + 1e-6) for axis in (1, 2))
    return torch.cat([sine(y, 128, 20), sine(x, 128, 20)], -1).flatten(1, 2)


def stages(tensors, pixels):
    body = {key.partition("body.")[2]: value for key, value in tensors.items() if "body." in key}
    with torch.device("meta"):
        net = (resnet101 if "layer3.22.bn1.bias" in body else resnet50)(norm_layer=FrozenBatchNorm2d)
    net.fc = None
    net.load_state_dict(body, assign=True)
    maps = [net.layer1(net.maxpool(net.bn1(net.conv1(pixels)).relu()))]
    for stage in (net.layer2, net.layer3, net.layer4):
        maps.append(stage(maps[-1]))
    return maps[1:]


def anchor_detr(root, maps, padding):
    net = root / "transformer"
    grid = (root / "input_proj.0").project(maps[-1]).permute(0, 2, 3, 1)
    mask = mask_for(maps[-1], padding)
    top, left = mask[:, 0], mask[:, :, 0]

    def adapted(name, x):
        return (net / name / 2)((net / name / 0)(x).relu())

    def f(v):
        return adapted("adapt_pos1d", sine(v, 256))

    across, down = (f(((~m).cumsum(1) - 0.5) / (~m).sum(1, keepdim=True)) for m in (top, left))

    def row_column(keys, qx, qy, grid):
        qx, qy, kx, ky, v = keys.stacked(qx, qy, grid + across[:, None], grid + down[:, :, None], grid)
        a, b = shares(qx, kx.mean(1), top[:, None, None]), shares(qy, ky.mean(2), left[:, None, None])
        return (keys / "out_proj")(torch.einsum("bhqi,bhqj,bijhc->bqhc", b, a, heads(v)).flatten(2))

    for layer in (net / "encoder_layers" / index for index in range(6)):
        qx, qy = (grid + across[:, None]).flatten(1, 2), (grid + down[:, :, None]).flatten(1, 2)
        grid = (layer / "norm1").norm(grid + row_column(layer / "self_attn", qx, qy, grid).view_as(grid))
        grid = (layer / "ffn").ffn(grid, "norm2")
    points = net["position.weight"].repeat(3, 1)
    t = net["pattern.weight"].repeat_interleave(300, 0).expand(len(grid), -1, -1)
    e = adapted("adapt_pos2d", place(points))
    for layer in (net / "decoder_layers" / index for index in range(6)):
        own = layer / "self_attn"
        t = (layer / "norm2").norm(t + own.attend(*own.stacked(t + e, t + e, t)))
        t = (layer / "norm1").norm(t + row_column(layer / "cross_attn", *(t + f(v) for v in points.T), grid))
        t = (layer / "ffn").ffn(t, "norm2")
    boxes = (net / "bbox_embed.0").mlp(t) + F.pad(logit(points, 1e-5), (0, 2))
    return (net / "class_embed.0")(t), boxes.sigmoid()


def dab_detr(root, maps, padding, anchors):
    encoder, decoder = root / "transformer.encoder", root / "transformer.decoder"
    x = tokens(F.conv2d(maps[-1], root["input_proj.weight"], root["input_proj.bias"]))
    mask = mask_for(maps[-1], padding)
    p, padded = position(mask), mask.flatten(1)[:, None, None]
    for layer in (encoder / "layers" / index for index in range(6)):
        own, placed = layer / "self_attn", x + p * (encoder / "query_scale").mlp(x)
        x = (layer / "norm1").norm(x + own.attend(*own.stacked(placed, placed, x), padded))
        x = layer.ffn(x, "norm2")

    def step(index, layer, t, r):
        e, z = (decoder / "ref_point_head").mlp(place(r)), place(r[..., :2])
        z = z * (decoder / "query_scale").mlp(t) if index else z
        w, h = ((decoder / "ref_anchor_head").mlp(t).sigmoid() / r[..., 2:]).split(1, -1)
        z = torch.cat([z[..., :128] * h, z[..., 128:] * w], -1)
        q, k = ((layer / f"sa_{s}content_proj")(t) + (layer / f"sa_{s}pos_proj")(e) for s in "qk")
        seen = (layer / "self_attn").attend(q, k, (layer / "sa_v_proj")(t), root["transformer.tgt_mask"])
        t = (layer / "norm1").norm(t + seen)
        qc, qs = (layer / "ca_qcontent_proj")(t), (layer / "ca_qpos_sine_proj")(z)
        kc, ks = (layer / "ca_kcontent_proj")(x), (layer / "ca_kpos_proj")(p)
        if index == 0:
            qc, kc = qc + (layer / "ca_qpos_proj")(e), kc + ks
        q, k = (torch.cat([heads(c), heads(s)], -1).flatten(2) for c, s in ((qc, qs), (kc, ks)))
        seen = (layer / "cross_attn").attend(q, k, (layer / "ca_v_proj")(x), padded)
        return (layer / "norm2").norm(t + seen)

    labels = root["label_enc.weight"]
    first = torch.zeros(256) if labels is None else F.pad(labels[91], (0, 1))
    return refine(decoder, step, first.expand(len(x), 300, -1), anchors, root / "class_embed", "bbox_embed")


def dino(root, maps, padding, anchors):
    net = root / "transformer"
    levels = [(root / "input_proj" / k).project(maps[k]) for k in range(3)]
    levels.append((root / "input_proj.3").project(maps[2], stride=2, padding=1))
    masks = [mask_for(level, padding) for level in levels]
    sides = torch.tensor([mask.shape[:0:-1] for mask in masks])  # (4, 2): width and height
    valid = torch.stack([torch.stack([(~m[:, 0]).sum(1), (~m[:, :, 0]).sum(1)], 1) for m in masks], 1) / sides

    def deformable(keys, q, reference, x):
        offsets = (keys / "sampling_offsets")(q).unflatten(-1, (8, 4, 4, 2))
        weights = heads((keys / "attention_weights")(q)).softmax(-1).unflatten(-1, (4, 4))
        r, total = reference[:, :, None, None], 0
        for k, value in enumerate((keys / "value_proj")(x).split(sides.prod(1).tolist(), 1)):
            v, (width, height) = valid[:, k, None, None, None], sides[k].tolist()
            unit = r[..., 2:] * v / 8 if r.shape[-1] == 4 else 1 / sides[k]
            at = (r[..., :2] * v + offsets[:, :, :, k] * unit) * sides[k] - 0.5  # (B, Q, 8, 4, 2)
            value = heads(value * ~masks[k].flatten(1)[..., None])
            for corner in ((0, 0), (0, 1), (1, 0), (1, 1)):  # bilinear sampling, by hand
                cell = at.floor() + torch.tensor(corner)
                j, i = cell.long().unbind(-1)
                share = (1 - (at - cell).abs()).prod(-1) * ((j >= 0) & (j < width) & (i >= 0) & (i < height))
                token = (i * width + j).clamp(0, width * height - 1)
                found = value[torch.arange(len(x)).view(-1, 1, 1, 1), token, torch.arange(8)[:, None]]
                total = total + torch.einsum("bqhp,bqhpc->bqhc", share * weights[:, :, :, k], found)
        return (keys / "output_proj")(total.flatten(2))

    x = torch.cat([tokens(level) for level in levels], 1)
    p = torch.cat([position(mask) + net["level_embed"][k] for k, mask in enumerate(masks)], 1)
    cells = [torch.cartesian_prod(torch.arange(h), torch.arange(w)).flip(1) for w, h in sides.tolist()]
    points = torch.cat([(cells[k] + 0.5) / sides[k] / valid[:, k, None] for k in range(4)], 1)
    for layer in (net / "encoder.layers" / index for index in range(6)):
        x = layer.ffn((layer / "norm1").norm(x + deformable(layer / "self_attn", x + p, points, x)), "norm2")

    def step(_, layer, t, r):
        own = layer / "self_attn"
        e = (net / "decoder.ref_point_head").mlp(place(r * valid[:, :1].repeat(1, 1, 2)))
        t = (layer / "norm2").norm(t + own.attend(*own.stacked(t + e, t + e, t), net["tgt_mask"]))
        return (layer / "norm1").norm(t + deformable(layer / "cross_attn", t + e, r, x))

    first = net["tgt_embed.weight"].expand(len(x), -1, -1)
    return refine(net / "decoder", step, first, anchors, root / "class_embed.0", "bbox_embed.0")


def refine(decoder, step, t, anchors, class_head, box_key):
    handed_on = anchors.expand(len(t), -1, -1)
    for index in range(6):
        layer, r = decoder / "layers" / index, handed_on
        t = layer.ffn(step(index, layer, t, r), "norm3")
        handed_on = ((decoder / box_key).mlp(t) + logit(r)).sigmoid()
    u = (decoder / "norm").norm(t)
    return class_head(u), ((decoder / box_key).mlp(u) + logit(r)).sigmoid()


def predict(config, tensors, pixels, padding):
    """The last layer's logits and boxes. ``config`` is a manifest's."""
    root, maps = Keys(tensors), stages(tensors, pixels)
    if config["family"] == "anchor":
        return anchor_detr(root, maps, padding)
    is_dino = config["family"] == "dino"
    anchors = (root / "transformer" if is_dino else root)["refpoint_embed.weight"]
    anchors = anchors if config["anchor_storage"] == "box" else anchors.sigmoid()
    return (dino if is_dino else dab_detr)(root, maps, padding, anchors)
