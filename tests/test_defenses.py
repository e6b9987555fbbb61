import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from support import attack, cnn, configure, images, linear

from fpzoo_bench import streams

KEYS = torch.arange(4) * 104729


def test_median_equals_scipys():
    x = images()
    expected = ndimage.median_filter(x.numpy(), (1, 1, 3, 3), mode="nearest")
    assert np.array_equal(configure("defense=median").defense.apply(x, KEYS), expected)


@pytest.mark.parametrize("name", ["jpeg", "resize"])
def test_jpeg_and_rescaling_equal_pillows(name):
    x, file = images(1), io.BytesIO()
    image = Image.fromarray((x[0] * 255).round().byte().permute(1, 2, 0).numpy())
    image.save(file, "JPEG", quality=75)
    scaled = image.resize((6, 6), Image.BILINEAR).resize((12, 12), Image.BILINEAR)
    expected = np.asarray(Image.open(file) if name == "jpeg" else scaled) / 255
    ours = configure(f"defense={name}").defense.apply(x, KEYS[:1])
    assert np.allclose(ours[0].permute(1, 2, 0), expected, atol=2 / 255)


@pytest.mark.parametrize("name", ["jpeg", "resize", "median"])
@pytest.mark.parametrize("method", ["square", "bim", "fpzoo_plus"])
def test_successes_hold_behind_the_defence(name, method):
    model, job = cnn().eval(), f"defense={name} attack={method} threat.norm=linf threat.radius=0.05"
    rows = attack(model, images(), f"{job} max_queries=150 save_examples=true")
    defended = configure(job).defense.apply(torch.stack(list(rows["adversarial"])), KEYS)
    assert rows["success"].any()
    assert list(model(defended).argmax(1).numpy() != rows["label"]) == list(rows["success"])


def test_under_noise_a_success_is_no_lucky_draw():
    model, x = linear(), images(24, (3, 8, 8))
    job = "defense=noise defense.sigma=0.05 attack=square threat.radius=1 max_queries=500"
    rows = attack(model, x, f"{job} save_examples=true")
    won = rows[rows["success"]]
    noise = 0.05 * streams.normal(KEYS[:1], 200, 3, 8, 8)[0]
    holds = [
        (model(r.adversarial + noise).argmax(1) != r.label).float().mean() for r in won.itertuples()
    ]
    assert len(won) > 5 and min(holds) > 0.4 and np.mean(holds) > 0.7
