import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.training.views import group_by_aspect


@given(st.integers(1, 200), st.integers(1, 9), st.integers(0, 20))
def test_each_image_comes_once_and_only_the_ends_of_an_epoch_mix_shapes(count, batch_size, epoch):
    rng = np.random.default_rng([count, epoch])
    aspects = rng.choice([3 / 4, 4 / 3], count)
    order = group_by_aspect(rng.permutation(count), aspects, batch_size, epoch)
    assert sorted(order) == list(range(count))

    batches = (epoch * count + np.arange(count)) // batch_size
    inner = np.unique(batches)[1:-2]
    assert all(len(set(aspects[order[batches == batch]])) == 1 for batch in inner)


def test_images_of_one_shape_keep_their_order():
    order = np.random.default_rng(0).permutation(23)
    assert group_by_aspect(order, np.full(23, 1.5), 4, epoch=3).tolist() == order.tolist()
