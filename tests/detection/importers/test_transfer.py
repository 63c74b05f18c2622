import pytest
import torch

from teamdetr.detection.models.presets import create_model
from teamdetr.detection.storage.importers import transfer_weights
from teamdetr.errors import InputError
from tests.detection.tiny import info_for, shaken, tiny_model

INFO = info_for("cat", None, "dog")
PIXELS = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name", ["detr-r50", "anchor-detr-r50", "team-dn-detr-r50", "dino-4scale-1stage-r50"]
)
def test_classes_with_the_same_name_keep_their_logits(name):
    source, target = shaken(tiny_model(name)).eval(), tiny_model(name, 4, seed=1).eval()
    done = transfer_weights(source, INFO, target, ["dog", "bird", None, "cat"])
    before, after = source(PIXELS), target(PIXELS)
    torch.testing.assert_close(after.boxes, before.boxes)
    torch.testing.assert_close(after.logits[..., [3, 0]], before.logits[..., [0, 2]])
    torch.testing.assert_close(after.logits[..., 4:], before.logits[..., 3:])  # DETR's "no object"
    assert (done.kept_classes, done.new_classes, done.fresh) == (("dog", "cat"), ("bird",), ())


def test_with_fewer_queries_each_team_keeps_its_own():
    name = "team-dino-4scale-1stage-r50"
    source, target = tiny_model(name, num_queries=40), tiny_model(name, seed=1, num_queries=20)
    assert transfer_weights(source, INFO, target, INFO.classes).kept_queries == 20
    rows = [*range(13), *range(26, 30), *range(34, 37)]
    assert torch.equal(target.get_anchors(), source.get_anchors()[rows])
    assert torch.equal(target.decoder.queries, source.decoder.queries[rows])


def test_a_baselines_anchors_join_teams_by_size_and_become_boxes():
    source, target = (
        tiny_model("dab-detr-r50", num_queries=20),
        tiny_model("team-dn-detr-r50", num_queries=20),
    )
    done = transfer_weights(source, INFO, target, INFO.classes)
    by_area = sorted(source.get_anchors().tolist(), key=lambda box: box[2] * box[3])
    torch.testing.assert_close(target.decoder.anchors.data, torch.tensor(by_area))
    assert done.fresh == ("decoder.labels",)


def test_detr_starts_a_team_models_backbone_and_encoder():
    source = shaken(tiny_model("detr-r50"))
    target = tiny_model("team-dab-detr-r50", seed=1, temperature=10000)
    done = transfer_weights(source, INFO, target, INFO.classes)
    memories = [model.encoder(model.backbone(PIXELS), None).cells for model in (source, target)]
    torch.testing.assert_close(*memories)
    assert done.has_backbone
    assert not any(key.startswith("decoder") for key in done.loaded)
    assert str(done).startswith("Loaded: backbone, encoder (18 of 23 tensors). Not loaded: ")
    assert "encoder.layers.*.feed_forward.activation, encoder.position_scale.layers.*, decoder." in str(done)


def test_compact_models_differ_in_classes_and_queries():
    small = {"backbone.name": "test_resnet", "width": 16}
    source = shaken(create_model("team-nano", 3, small | {"num_queries": 20}, pretrained=False))
    target = create_model("team-nano", 1, small | {"num_queries": 40}, pretrained=False)
    done = transfer_weights(source, INFO, target, ["dog"])
    assert (done.fresh, done.kept_classes, done.kept_queries) == ((), ("dog",), 20)
    assert done.dropped_classes == ("cat",) and "will not find: cat." in str(done)
    for key in target.class_keys():
        assert torch.equal(target.state_dict()[key][0], source.state_dict()[key][2])


def test_only_the_prefixes_that_the_target_inherits_are_loaded(monkeypatch):
    source, target = shaken(tiny_model("team-dab-detr-r50")), tiny_model("team-dab-detr-r50", seed=1)
    before = {key: tensor.clone() for key, tensor in target.state_dict().items()}
    monkeypatch.setattr(target, "inherit", lambda source: ("decoder.layers.",))
    transfer_weights(source, INFO, target, INFO.classes)
    for key, tensor in target.state_dict().items():
        assert torch.equal(
            tensor, (source.state_dict() if key.startswith("decoder.layers.") else before)[key]
        )


def test_models_with_nothing_in_common_are_refused():
    target = tiny_model("dino-4scale-1stage-r50", **{"backbone.name": "resnet10t"})
    with pytest.raises(InputError, match="No weights"):
        transfer_weights(tiny_model("detr-r50"), INFO, target, INFO.classes)
